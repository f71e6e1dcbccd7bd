//! An agent's Rego file and one request or tool call go in; `data.egress.allow` comes out.

mod memory;
mod source;

use std::num::NonZeroU32;
use std::path::Path;
use std::time::{Duration, Instant};

use egress_policy::{Agent, Decision, PolicyError, Reason, Usage};
use nix::time::ClockId;
use parking_lot::Mutex;
use regorus::utils::limits::ExecutionTimerConfig;
use regorus::{Engine, LimitError, Value};
use serde::Serialize;
use serde_json::json;

use crate::inspect::Objection;
use memory::{MEMORY_LIMIT, Metered};

/// Of processor time, so that a busy machine does not turn an honest policy into a refusal.
const TIME_LIMIT: Duration = Duration::from_millis(500);
/// How long an evaluation may wait for that much processor time.
const WALL_TIME_LIMIT: Duration = Duration::from_secs(10);

/// New data makes the engine analyse its policies again, so `data` comes in through this rule's input.
const ENTRY: &str = "package egress_entry
import rego.v1
allow := answer if {
    answer := data.egress.allow with data.allowlist as input.allowlist with data.budgets as input.budgets
        with data.usage as input.usage with input as input.question
}";
const ENTRY_RULE: &str = "data.egress_entry.allow";

pub struct Rego {
    /// Analysed already. Each evaluation takes a copy.
    engine: Engine,
    metered: Metered,
    agent: Agent,
    /// `data.allowlist`, and the time until which it holds.
    allowlist: Mutex<(Value, u64)>,
}

/// The part of `input` that describes the call. What does not apply is left undefined.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Question<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) host: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) method: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) path: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tool: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) arguments: Option<&'a serde_json::Value>,
    /// Those of an MCP request, without `name` and `arguments`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) params: Option<&'a serde_json::Value>,
    /// It may be many megabytes, so it goes to the engine in one copy.
    #[serde(skip)]
    pub(crate) body: &'a str,
}

impl<'a> Question<'a> {
    /// About the request that `attempt` describes, if it describes one.
    pub(crate) fn about(attempt: &'a Decision, body: &'a str) -> Self {
        let (host, method, path) =
            (attempt.host.as_deref(), attempt.method.as_deref(), attempt.path.as_deref());
        Self { host, port: attempt.port, method, path, body, ..Self::default() }
    }
}

impl Rego {
    /// Compiles the agent's file, if it has one.
    pub fn of(agent: &Agent) -> Result<Option<Rego>, PolicyError> {
        let load = |path| {
            Ok(Rego {
                engine: engine(path, agent)?,
                metered: Metered::for_policy(agent.rego_text().unwrap_or_default())
                    .map_err(|error| source::fault(&error, path))?,
                agent: agent.clone(),
                allowlist: Mutex::new((Value::Null, 0)),
            })
        };
        agent.rego().map(load).transpose()
    }

    /// The objection never quotes the engine, whose errors may hold what the agent sent.
    pub(crate) fn ask(
        &self,
        question: Question<'_>,
        session: &str,
        usage: Usage,
        now: u64,
    ) -> Result<(), Objection> {
        tracing::debug!("asking Rego");
        let Some(outcome) = self.evaluate(&self.input(question, session, usage, now)) else {
            let mut busy =
                Objection::new(Reason::SandboxLimit, "the machine is too busy to run Rego; try again");
            busy.refusal.quiet = true;
            return Err(busy);
        };
        let detail = match outcome {
            Ok(Value::Bool(true)) => return Ok(()),
            Ok(Value::Bool(false)) => "`allow` is false".into(),
            Ok(Value::Undefined) => "`allow` is undefined".into(),
            Ok(_) => "`allow` is neither true nor false".into(),
            Err(error) if is_timeout(&error) => {
                format!("it ran past the limit of {} ms", TIME_LIMIT.as_millis())
            }
            Err(error) if matches!(limit_of(&error), Some(LimitError::MemoryLimitExceeded { .. })) => {
                format!("it would take more than the limit of {} MiB", MEMORY_LIMIT >> 20)
            }
            Err(error) => match self.agent.rego().and_then(|path| source::line_of(&error, path)) {
                Some(line) => format!("it failed at line {line}"),
                None => "it failed".into(),
            },
        };
        Err(Objection::new(Reason::Rego, detail))
    }

    /// The engine's timer reads the wall clock. If it runs out while the thread mostly waited for a processor, the
    /// evaluation starts again with more time. `None` if it never got its share.
    fn evaluate(&self, input: &Value) -> Option<anyhow::Result<Value>> {
        let (start, mut limit) = (Instant::now(), TIME_LIMIT);
        loop {
            let (mut engine, before) = (self.engine.clone(), processor_time());
            engine
                .set_execution_timer_config(ExecutionTimerConfig { limit, check_interval: NonZeroU32::MIN });
            engine.set_input(input.clone());
            let outcome =
                self.metered.install(&mut engine).and_then(|()| engine.eval_rule(ENTRY_RULE.into()));
            if !outcome.as_ref().is_err_and(is_timeout) {
                return Some(outcome);
            }
            let share = processor_time().saturating_sub(before).div_duration_f64(TIME_LIMIT);
            if share > 0.9 {
                return Some(outcome);
            }
            limit = limit.div_f64(share.max(0.1)).min(WALL_TIME_LIMIT.checked_sub(start.elapsed())?);
        }
    }

    fn input(&self, question: Question<'_>, session: &str, usage: Usage, now: u64) -> Value {
        let (name, budget) = (self.agent.name(), self.agent.budget());
        let mut fields = Value::from(json!(question));
        if let Ok(fields) = fields.as_object_mut() {
            for (key, text) in [("agent", name), ("session", session), ("body", question.body)] {
                fields.insert(key.into(), text.into());
            }
        }
        let limits = [
            ("max_calls", budget.calls_per_day),
            ("max_bytes", budget.bytes_per_day),
            ("max_payload_bytes", self.agent.scan().max_payload),
        ];
        let limits: serde_json::Value =
            limits.into_iter().filter_map(|(key, most)| Some((key, most?))).collect();
        let parts = [
            ("question", fields),
            ("allowlist", self.allowlist(now)),
            ("budgets", json!({name: limits}).into()),
            ("usage", json!({name: {"calls_today": usage.calls, "bytes_today": usage.bytes}}).into()),
        ];
        Value::from(std::collections::BTreeMap::from(parts.map(|(key, part)| (Value::from(key), part))))
    }

    fn allowlist(&self, now: u64) -> Value {
        let mut known = self.allowlist.lock();
        if now >= known.1 {
            let hosts = json!({self.agent.name(): self.agent.allowlist(now)});
            *known = (hosts.into(), self.agent.next_expiry(now).unwrap_or(u64::MAX));
        }
        known.0.clone()
    }
}

fn engine(path: &Path, agent: &Agent) -> Result<Engine, PolicyError> {
    let mut engine = source::load(path, agent.rego_text())?;
    // `print` would otherwise put what the agent sent in the daemon's log.
    engine.set_gather_prints(true);
    let entered = engine.add_policy("entry".into(), ENTRY.into());
    let analysed = entered.and_then(|_| engine.compile_with_entrypoint(&ENTRY_RULE.into()));
    analysed.map(|_| engine).map_err(|error| source::fault(&error, path))
}

fn limit_of(error: &anyhow::Error) -> Option<&LimitError> {
    error.chain().find_map(|cause| cause.downcast_ref())
}

fn is_timeout(error: &anyhow::Error) -> bool {
    matches!(limit_of(error), Some(LimitError::TimeLimitExceeded { .. }))
}

fn processor_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from).unwrap_or_default()
}

#[cfg(test)]
mod tests;
