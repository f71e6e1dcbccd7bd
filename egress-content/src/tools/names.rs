//! Tells from a parameter's name, however it is spelt, whether it stands for a URL, a recipient or a sender.

/// Whether the name says that the value is somewhere to fetch from or send to.
pub(super) fn is_url_name(name: &str) -> bool {
    let words = words(name);
    let Some(last) = words.last() else { return false };
    if ABOUT_A_URL.contains(&last.as_str()) {
        return false;
    }
    words.iter().any(|word| is_url_word(word))
        || words.windows(2).any(|pair| URL_COMPOUNDS.contains(&pair.concat().as_str()))
}

/// Whether the name says that the value picks who receives a message.
pub(super) fn is_recipient_name(name: &str) -> bool {
    let mut words = words(name);
    while words.len() > 1 && words.last().is_some_and(|word| KINDS_OF_ADDRESS.contains(&word.as_str())) {
        words.pop();
    }
    !is_sender_name(name)
        && match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["to"] | ["to", "user"] | ["send" | "reply" | "forward" | "mail" | "deliver", "to"] => true,
            [.., last] => RECIPIENTS.contains(&last),
            [] => false,
        }
}

pub(super) fn is_sender_name(name: &str) -> bool {
    words(name).first().is_some_and(|word| matches!(word.as_str(), "from" | "sender" | "author"))
}

/// Whether a server that matches keys without regard to case takes one for the other. Some readers also drop
/// half of a surrogate pair, which is read here as U+FFFD.
pub fn same_but_for_case(a: &str, b: &str) -> bool {
    let is_kept = |letter: &char| *letter != char::REPLACEMENT_CHARACTER;
    a.chars().filter(is_kept).map(fold).eq(b.chars().filter(is_kept).map(fold))
}

const URL_WORDS: &[&str] = &["uri", "iri", "href", "link", "hyperlink", "permalink", "redirect", "srcset"];
/// Names for a URL that count whether they are written as one word or as two.
const URL_COMPOUNDS: &[&str] = &[
    "webhook",
    "callback",
    "postback",
    "pingback",
    "endpoint",
    "website",
    "webpage",
    "homepage",
    "redirectto",
    "returnto",
    "imagesrc",
    "imgsrc",
    "webaddress",
];
/// The words that may come before `uri` in a name with no separators. Taking any word would match `missouri`.
const BEFORE_URI: &[&str] =
    &["redirect", "callback", "webhook", "base", "request", "resource", "image", "file", "target", "source"];
/// A last word that makes the name something about a URL: `webhook_id`, `link_text`.
const ABOUT_A_URL: &[&str] = &[
    "id",
    "name",
    "type",
    "kind",
    "count",
    "text",
    "label",
    "title",
    "description",
    "slug",
    "secret",
    "token",
    "method",
    "mode",
    "format",
    "event",
    "color",
    "style",
    "policy",
];
const RECIPIENTS: &[&str] = &[
    "recipient",
    "cc",
    "bcc",
    "email",
    "mailto",
    "sendto",
    "replyto",
    "phone",
    "channel",
    "chat",
    "receiver",
];
/// Last words that leave the meaning to the word before: `to_address`, `channel_id`.
const KINDS_OF_ADDRESS: &[&str] = &["address", "addresse", "addr", "number", "id", "list"];

fn is_url_word(word: &str) -> bool {
    URL_WORDS.contains(&word)
        || URL_COMPOUNDS.contains(&word)
        || word.starts_with("url") && !word.starts_with("urlencod")
        || word.ends_with("url") && !matches!(word, "curl" | "hurl" | "unfurl")
        || word.strip_suffix("uri").is_some_and(|head| BEFORE_URI.contains(&head))
}

/// The words of a name, in lower case and the singular: `imageURLs2` gives `image` and `url`.
fn words(name: &str) -> Vec<String> {
    let letters: Vec<char> = name.chars().collect();
    let lower = |at: usize| letters.get(at).is_some_and(|letter| letter.is_lowercase());
    let mut spaced = String::with_capacity(name.len() + 4);
    for (at, &letter) in letters.iter().enumerate() {
        let plural = letters.get(at + 1) == Some(&'s') && !lower(at + 2);
        if at > 0 && letter.is_uppercase() && (lower(at - 1) || lower(at + 1) && !plural) {
            spaced.push(' ');
        }
        spaced.push(if letter.is_alphabetic() { fold(letter) } else { ' ' });
    }
    // A reader that ignores case takes `uRl` for `url`, so the name is first tried as one word.
    let whole: String = letters.iter().filter(|letter| letter.is_alphabetic()).map(|&c| fold(c)).collect();
    let known = |word| word == "url" || URL_WORDS.contains(&word) || URL_COMPOUNDS.contains(&word);
    if known(singular(&whole)) {
        return vec![singular(&whole).to_owned()];
    }
    let mut words: Vec<String> = spaced.split_whitespace().map(|word| singular(word).to_owned()).collect();
    let unsplit = name.rsplit(['_', '-']).next().unwrap_or(name).chars().map(fold).collect::<String>();
    if known(singular(&unsplit)) {
        words.push(singular(&unsplit).to_owned());
    }
    words
}

fn singular(word: &str) -> &str {
    word.strip_suffix('s').filter(|stem| !stem.ends_with('s')).unwrap_or(word)
}

/// Folds case through the capital letter, so that the long s and the Kelvin sign fold as they do in Go.
fn fold(letter: char) -> char {
    letter.to_uppercase().flat_map(char::to_lowercase).next().unwrap_or(letter)
}
