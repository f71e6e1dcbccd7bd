//! Reads each tool's name and schema from a list in MCP, OpenAI or Anthropic form.

use serde_json::Value;

use super::Schema;

#[derive(Clone, Debug, PartialEq)]
pub struct Tool {
    pub name: String,
    /// Empty for a tool that takes no arguments, or that the provider runs itself.
    pub schema: Schema,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CatalogueError {
    #[error("expected a list of tools, or an object with one under `tools`, `result.tools` or `functions`")]
    NoTools,
    #[error("tool number {0} has no name")]
    NoName(usize),
    #[error(
        "tool {0:?} must have its schema as an object under `inputSchema`, `input_schema` or `parameters`"
    )]
    NoSchema(String),
}

/// Takes a bare list, a single tool, an MCP `tools/list` result or response, or the body of a
/// request to OpenAI or Anthropic.
pub fn read_catalogue(document: &Value) -> Result<Vec<Tool>, CatalogueError> {
    let lists = ["", "/tools", "/result/tools", "/functions"];
    let entries = match lists.iter().find_map(|pointer| document.pointer(pointer)?.as_array()) {
        Some(entries) => entries.as_slice(),
        None if document.get("function").is_some() || schema_of(document).is_some() => {
            std::slice::from_ref(document)
        }
        None => return Err(CatalogueError::NoTools),
    };
    // OpenAI groups functions in namespaces, one level deep.
    let entries = entries.iter().flat_map(|entry| match entry.get("tools") {
        Some(Value::Array(group)) => group.as_slice(),
        _ => std::slice::from_ref(entry),
    });
    entries.zip(1..).map(|(entry, number)| read_tool(entry, number)).collect()
}

fn read_tool(entry: &Value, number: usize) -> Result<Tool, CatalogueError> {
    let tool = entry.get("function").or(entry.get("custom")).unwrap_or(entry);
    let built_in = entry.get("type").filter(|kind| *kind != "function");
    let name = tool.get("name").or(built_in).and_then(Value::as_str).ok_or(CatalogueError::NoName(number))?;
    let mut members = tool.as_object().into_iter().flatten();
    let schema = match schema_of(tool) {
        Some(schema) if schema.is_object() => schema.clone(),
        // A schema under a key that is not known here must not pass as a tool without parameters.
        None if !members.any(|(_, member)| member.get("properties").is_some()) => Value::Null,
        _ => return Err(CatalogueError::NoSchema(name.to_owned())),
    };
    Ok(Tool { name: name.to_owned(), schema: Schema::new(schema) })
}

fn schema_of(tool: &Value) -> Option<&Value> {
    let mut schemas = ["inputSchema", "input_schema", "parameters"].iter().filter_map(|key| tool.get(key));
    schemas.find(|schema| !schema.is_null())
}
