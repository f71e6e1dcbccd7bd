//! The requests that wait for an answer, and so which tool's result an answer is: at once, or by way of a task.

use serde_json::Value;

use super::{Channel, Conversation};
use crate::tools::expected::{AwaitedResult, Expects, Pending};
use crate::tools::quotable;
use crate::tools::table::Key;

impl Conversation<'_> {
    pub(super) fn await_answer(&self, id: &Value, expects: Expects) {
        let (key, pending) = (self.request_key(id), &mut self.tables().lock().pending);
        // With an id used twice, one tool's result could pass for another's.
        let (count, expects) = match pending.remove(key) {
            Some(earlier) if earlier.expects != expects => (earlier.count, Expects::Unsure),
            earlier => (earlier.map_or(0, |earlier| earlier.count), expects),
        };
        let size = expects.call().map_or(0, AwaitedResult::size);
        pending.insert(key, Pending { count: count.saturating_add(1), expects }, size);
    }

    pub(super) fn answered(&self, id: &Value) -> Expects {
        let (key, pending) = (self.request_key(id), &mut self.tables().lock().pending);
        let Some(Pending { count, expects }) = pending.remove(key) else { return Expects::Unsure };
        if count > 1 {
            let size = expects.call().map_or(0, AwaitedResult::size);
            pending.insert(key, Pending { count: count - 1, expects: expects.clone() }, size);
        }
        if self.is_in_place(&expects) { expects } else { Expects::Unsure }
    }

    /// Notes the task, if the server answered a call with one.
    pub(super) fn note_task(&self, result: &Value, call: &AwaitedResult) {
        let task = if result["resultType"] == "task" { result } else { &result["task"] };
        if let Some(key) = self.task_key(task) {
            self.tables().lock().tasks.insert(key, call.clone(), call.size());
        }
    }

    /// What answers a request about a task, or what a notification about one is.
    pub(super) fn about_task(&self, method: &str, params: &Value) -> Expects {
        match self.task_key(params).and_then(|key| self.tables().lock().tasks.get(key).cloned()) {
            Some(call) if method == "tasks/result" => Expects::TaskResult(call),
            Some(call) if method != "tasks/list" => Expects::TaskState(call),
            _ => Expects::Unsure,
        }
    }

    /// Over streamable HTTP an answer belongs in the response to its own request. On another stream it may be an
    /// earlier answer with the same id, which the client has had the server send again.
    fn is_in_place(&self, expects: &Expects) -> bool {
        let caller = &self.gate.caller;
        let tool = if let Expects::Result(call) = expects { Some(quotable(&call.tool)) } else { None };
        matches!(self.channel, Channel::Stream(_))
            || caller.method.as_deref() == Some("POST") && caller.tool == tool
    }

    /// Some servers take `1`, `1.0` and `"1"` for one id.
    fn request_key(&self, id: &Value) -> Key {
        let number = id.as_f64().or_else(|| id.as_str()?.trim().parse().ok());
        let id = number.map_or_else(|| id.clone(), |number| (number + 0.0).into());
        match self.channel {
            Channel::Stream(name) | Channel::Session(name) => Key::of((self.origin, name, id)),
            Channel::Alone(number) => Key::of((self.origin, number, id)),
        }
    }

    fn task_key(&self, task: &Value) -> Option<Key> {
        let session = match self.channel {
            Channel::Stream(name) | Channel::Session(name) => Some(name),
            Channel::Alone(_) => None,
        };
        Some(Key::of((self.gate.server.name, session, task["taskId"].as_str()?)))
    }
}
