//! Why a tool's schema cannot be used.

/// Why a schema cannot be vouched for. Hide its tool.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SchemaError {
    #[error("the reference {0:?} is not a JSON pointer to a part of the same schema")]
    Reference(String),
    #[error("the schema or the call is too large or too deeply nested to check")]
    TooComplex,
}
