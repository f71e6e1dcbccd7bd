//! What the sanitiser gives back: the text, and a list of what it took out.

/// Output so far. A caller that streams takes from both fields as it goes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sanitized {
    pub text: String,
    pub removals: Vec<Removal>,
}

/// One thing taken out. Its path and query may be the stolen data, so only the host is kept.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Removal {
    pub kind: Kind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Image,
    Link,
    Definition,
    Autolink,
    Url,
    Email,
    Html,
    Css,
    /// A block that still held something remote at the last pass allowed, so its markup characters were blanked.
    Tangle,
}

impl Kind {
    /// The name under which records and `--json` carry it.
    pub fn code(self) -> &'static str {
        match self {
            Self::Image => "image",
            Self::Link => "link",
            Self::Definition => "definition",
            Self::Autolink => "autolink",
            Self::Url => "url",
            Self::Email => "email",
            Self::Html => "html",
            Self::Css => "css",
            Self::Tangle => "tangle",
        }
    }
}
