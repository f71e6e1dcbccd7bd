//! The methods that pass without an entry in `tools`. Any other might do what a tool does, so it is judged as one.

/// What a client may send, in every revision and in the tasks and skills extensions.
const STANDARD: &[&str] = &[
    "completion/complete",
    "initialize",
    "logging/setLevel",
    "notifications/cancelled",
    "notifications/initialized",
    "notifications/progress",
    "notifications/roots/list_changed",
    "notifications/tasks/status",
    "ping",
    "prompts/get",
    "prompts/list",
    "resources/directory/read",
    "resources/list",
    "resources/read",
    "resources/subscribe",
    "resources/templates/list",
    "resources/unsubscribe",
    "server/discover",
    "skills/get",
    "skills/list",
    "subscriptions/listen",
    "tasks/cancel",
    "tasks/get",
    "tasks/list",
    "tasks/result",
    "tasks/update",
    "tools/list",
];

/// The members of `params` that the gate reads in those.
pub(super) const JUDGED_PARAMS: &[&str] =
    &["name", "arguments", "inputResponses", "uri", "taskId", "notifications"];

pub(super) fn is_standard(method: &str) -> bool {
    STANDARD.contains(&method)
}
