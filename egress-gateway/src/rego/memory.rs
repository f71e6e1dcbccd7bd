//! Bounds the memory of one evaluation. The engine's own limit needs its allocator for the whole process, so each
//! built-in function that can make something large is replaced by one that first works out how large.

use std::sync::Arc;

use anyhow::{Result, bail};
use parking_lot::Mutex;
use regorus::unstable::{BUILTINS, Expr, Ref, Source, Span};
use regorus::{Engine, LimitError, Value};

pub(super) const MEMORY_LIMIT: usize = 256 << 20;

/// What a collection takes for each member, with the header of a short string.
const MEMBER: usize = 64;
/// What an object takes while it is built, however few members it has.
const OBJECT: usize = 640;
/// A string of this size is followed, so that its memory counts as free once the policy has let go of it.
const LONG_STRING: usize = 16 << 10;

/// The most bytes that a function allocates for these arguments.
type Cost = fn(&Call<'_>) -> usize;

/// The functions that are in no row return a part of an argument, or something small.
const COSTS: &[(&str, Cost)] = &[
    (
        "lower upper substring trim trim_left trim_right trim_prefix trim_suffix trim_space strings.reverse \
         base64.decode base64.encode base64url.decode base64url.encode base64url.encode_no_pad hex.decode \
         hex.encode glob.quote_meta urlquery.decode urlquery.encode",
        |call| 3 * call.text(0).len(),
    ),
    ("json.marshal json.marshal_with_options urlquery.encode_object", |call| 3 * size(&call.args[0])),
    ("sprintf", |call| 3 * size(&call.args[1]) + call.text(0).len()),
    ("concat", |call| 2 * size(&call.args[1]) + members(&call.args[1]) * call.text(0).len()),
    ("json.unmarshal json.is_valid to_number", |call| parsed_size(call.text(0))),
    ("urlquery.decode_object", |call| 2 * call.text(0).len() + OBJECT * (1 + occurrences(call.text(0), "&"))),
    ("split indexof_n", |call| call.text(0).len() + MEMBER * (1 + occurrences(call.text(0), call.text(1)))),
    ("replace", |call| replaced_size(call.text(0), call.text(1), call.text(2))),
    ("strings.replace_n", |call| {
        let pairs = call.args[0].as_object().into_iter().flat_map(|pairs| pairs.iter());
        let sizes = pairs.map(|(old, new)| replaced_size(call.text(1), text(old), text(new)));
        sizes.max().unwrap_or(0)
    }),
    ("regex.split regex.find_n", |call| call.text(1).len() + MEMBER * call.matches(0, 1)),
    ("regex.find_all_string_submatch_n", |call| {
        (1 + occurrences(call.text(0), "(")) * (call.text(1).len() + 2 * MEMBER * call.matches(0, 1))
    }),
    ("regex.replace", |call| {
        (2 + occurrences(call.text(2), "$")) * call.text(0).len() + call.text(2).len() * call.matches(1, 0)
    }),
    ("numbers.range numbers.range_step", |call| {
        let step = if call.args.len() > 2 { call.number(2).max(1.0) } else { 1.0 };
        (((call.number(1) - call.number(0)).abs() / step + 1.0) * size_of::<Value>() as f64) as usize
    }),
    ("net.cidr_expand", |call| {
        let bits =
            call.text(0).parse::<ipnet::IpNet>().map_or(0, |net| net.max_prefix_len() - net.prefix_len());
        (2 * MEMBER) << bits.min(32)
    }),
    ("bits.lsh", |call| call.number(1) as usize),
    ("units.parse units.parse_bytes", |call| {
        let exponent = call.text(0).split(['e', 'E']).nth(1).unwrap_or_default();
        let digits: String = exponent.chars().filter(char::is_ascii_digit).collect();
        // Raising ten to a power takes far more time than memory, and the timer cannot stop it.
        digits.parse().map_or(0, |exponent: usize| exponent.saturating_mul(exponent))
    }),
    (
        "array.concat array.reverse sort object.keys object.filter object.remove object.union json.filter \
         json.remove",
        |call| MEMBER * call.args.iter().map(members).sum::<usize>(),
    ),
    ("array.slice", |call| MEMBER * members(&call.args[0]).min((call.number(2) - call.number(1)) as usize)),
    ("union intersection object.union_n", |call| {
        MEMBER * children(&call.args[0]).map(members).sum::<usize>()
    }),
];

/// The functions of [`COSTS`] that one policy may call.
pub(super) struct Metered {
    functions: Vec<(&'static str, Cost)>,
    /// The engine's functions want a place in a source for their errors. It adds the caller's own.
    nowhere: Span,
}

struct Call<'a> {
    args: &'a [Value],
    nowhere: &'a Span,
}

/// What one evaluation has made.
#[derive(Default)]
struct Usage {
    bytes: usize,
    long_strings: Vec<Arc<str>>,
    /// The last argument of `json.unmarshal` and its result, as policies parse one body in rule after rule.
    parsed: Option<(Value, Value)>,
}

impl Metered {
    pub(super) fn for_policy(source: &str) -> Result<Metered> {
        let all = COSTS.iter().flat_map(|(names, cost)| names.split(' ').map(|name| (name, *cost)));
        // By the last word, as `json["unmarshal"]` is a call too.
        let functions =
            all.filter(|(name, _)| name.rsplit('.').next().is_some_and(|word| source.contains(word)));
        let source = Source::from_contents("built-in".into(), " ".into())?;
        Ok(Metered {
            functions: functions.collect(),
            nowhere: Span { source, line: 1, col: 1, start: 0, end: 0 },
        })
    }

    /// Gives the engine one evaluation's worth of memory.
    pub(super) fn install(&self, engine: &mut Engine) -> Result<()> {
        let usage = Arc::new(Mutex::new(Usage::default()));
        for &(name, cost) in &self.functions {
            let Some(&(_, arity)) = BUILTINS.get(name) else { bail!("the engine has no `{name}`") };
            let (usage, nowhere) = (usage.clone(), self.nowhere.clone());
            let metered = move |args: Vec<Value>| {
                usage.lock().run(name, cost, &Call { args: &args, nowhere: &nowhere })
            };
            engine.add_extension(name.into(), arity, Box::new(metered))?;
        }
        Ok(())
    }
}

impl Usage {
    fn run(&mut self, name: &str, cost: Cost, call: &Call<'_>) -> Result<Value> {
        let parses = name == "json.unmarshal";
        if let Some((_, parsed)) = self.parsed.as_ref().filter(|(text, _)| parses && *text == call.args[0]) {
            return Ok(parsed.clone());
        }
        self.long_strings.retain(|string| Arc::strong_count(string) > 1);
        let used = self.bytes + self.long_strings.iter().map(|string| string.len()).sum::<usize>();
        let most = cost(call);
        if most > MEMORY_LIMIT.saturating_sub(used) {
            return Err(
                LimitError::MemoryLimitExceeded { usage: used as u64, limit: MEMORY_LIMIT as u64 }.into()
            );
        }
        let result = call.builtin(name, call.args)?;
        match &result {
            Value::String(string) if string.len() >= LONG_STRING => self.long_strings.push(string.clone()),
            _ => self.bytes += size_within(&result, most),
        }
        if parses {
            self.parsed = Some((call.args[0].clone(), result.clone()));
        }
        Ok(result)
    }
}

impl Call<'_> {
    fn builtin(&self, name: &str, args: &[Value]) -> Result<Value> {
        let Some((function, _)) = BUILTINS.get(name) else { bail!("the engine has no `{name}`") };
        let param = Ref::new(Expr::Null { span: self.nowhere.clone(), value: Value::Null, eidx: 0 });
        function(self.nowhere, &vec![param; args.len()], args, true)
    }

    fn text(&self, at: usize) -> &str {
        text(&self.args[at])
    }

    /// Anything but a number is left for the function to refuse.
    fn number(&self, at: usize) -> f64 {
        match &self.args[at] {
            number @ Value::Number(_) => number.as_f64().unwrap_or(f64::MAX),
            _ => 0.0,
        }
    }

    /// At least as many as there are matches of a pattern in a text. Only in a long text are they counted.
    fn matches(&self, pattern: usize, text: usize) -> usize {
        let most = self.text(text).len() + 1;
        if most < 4 * LONG_STRING {
            return most;
        }
        let with = |mark: &str| {
            let args = [self.args[text].clone(), self.args[pattern].clone(), mark.into()];
            self.builtin("regex.replace", &args).map_or(0, |marked| self::text(&marked).len())
        };
        1 + with("x").saturating_sub(with(""))
    }
}

fn text(value: &Value) -> &str {
    value.as_string().map_or("", |text| text)
}

fn occurrences(text: &str, part: &str) -> usize {
    text.matches(part).count()
}

fn replaced_size(text: &str, old: &str, new: &str) -> usize {
    2 * (text.len() + occurrences(text, old) * new.len())
}

fn parsed_size(json: &str) -> usize {
    let cost = |(at, byte): (usize, u8)| match byte {
        b'{' if opens_big_number(&json[at + 1..]) => MEMORY_LIMIT,
        b'{' => OBJECT,
        b'[' | b',' => MEMBER,
        _ => 0,
    };
    2 * json.len() + json.bytes().enumerate().map(cost).sum::<usize>()
}

/// The engine reads an object with this key as a number of any size, such as `1e999999999`.
fn opens_big_number(members: &str) -> bool {
    let members = members.trim_ascii_start();
    let first_key = || serde_json::Deserializer::from_str(members).into_iter::<String>().next()?.ok();
    (members.starts_with("\"$") || members.starts_with("\"\\"))
        && first_key().is_some_and(|key| key == "$serde_json::private::Number")
}

fn members(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.len(),
        Value::Set(items) => items.len(),
        Value::Object(members) => 2 * members.len(),
        _ => 0,
    }
}

fn children(value: &Value) -> Box<dyn Iterator<Item = &Value> + '_> {
    match value {
        Value::Array(items) => Box::new(items.iter()),
        Value::Set(items) => Box::new(items.iter()),
        Value::Object(members) => Box::new(members.iter().flat_map(|(key, value)| [key, value])),
        _ => Box::new(std::iter::empty()),
    }
}

fn size(value: &Value) -> usize {
    size_within(value, MEMORY_LIMIT)
}

/// The bytes of a value as if no part of it were shared, but no more than `most`.
fn size_within(value: &Value, most: usize) -> usize {
    let (mut size, mut open) = (text(value).len(), vec![children(value)]);
    while size < most
        && let Some(siblings) = open.last_mut()
    {
        match siblings.next() {
            Some(child) => {
                size += MEMBER + text(child).len();
                open.extend((members(child) > 0).then(|| children(child)));
            }
            None => drop(open.pop()),
        }
    }
    size.min(most)
}
