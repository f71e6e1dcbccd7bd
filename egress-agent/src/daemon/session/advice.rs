//! What to do about a denial, where `--allow` with its suggestion is not the answer.

use egress_policy::Decision;
use egress_proto::proxy_variables;
use egress_proto::wording::for_a_shell;
use egress_system::instance::Instance;

use super::Spec;

/// Fills in the `advice` of a denial that has a suggestion.
pub(super) fn advise(denial: &mut Decision, spec: &Spec, instance: &Instance, policy_has_proxy: bool) {
    let Some(suggestion) = &denial.suggestion else { return };
    let (rule, agent) = (for_a_shell(suggestion), &spec.agent);
    if let Some(advice) = proxy_variables::advice(&spec.start.proxy_variables, denial, policy_has_proxy) {
        denial.advice = Some(advice);
        denial.suggestion = None;
    } else if spec.caller != 0 {
        let mut advice = format!("ask root to allow {rule} in the policy of agent {agent}");
        // A sandbox's Unix sockets are fixed at its start, so none can be granted.
        if !suggestion.starts_with("unix:") {
            advice +=
                &format!(", or to run: {}", instance.command(&format!("grant {agent} {rule} --for 1h")));
        }
        denial.advice = Some(advice);
    } else if spec.from_daemon && spec.start.agent.is_none() {
        // Without `--agent`, `--allow` starts an agent that has no other rule.
        denial.advice = Some(format!("allow it with --allow {rule} --agent {agent}"));
    }
}
