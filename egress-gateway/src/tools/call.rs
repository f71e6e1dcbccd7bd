//! One call of a tool.

use egress_content::tools::ExactJson;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::text::malformed;
use crate::inspect::Objection;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Call {
    pub(super) tool: String,
    /// Always an object.
    pub(super) arguments: ExactJson,
}

impl Call {
    pub(super) fn new(tool: Option<&Value>, arguments: Option<ExactJson>) -> Result<Call, Objection> {
        let tool =
            tool.and_then(Value::as_str).ok_or_else(|| malformed("the tool's name must be a string"))?;
        match arguments.filter(|arguments| !arguments.value.is_null()) {
            None => Ok(Call { tool: tool.into(), arguments: serde_json::json!({}).into() }),
            Some(arguments) if arguments.value.is_object() => Ok(Call { tool: tool.into(), arguments }),
            Some(_) => Err(malformed("`arguments` must be an object")),
        }
    }
}
