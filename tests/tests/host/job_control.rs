//! Shells inside a sandbox, and wrappers that are only a part of their job.

use egress_tests::{Lab, Terminal};

const WRAPPER: &str = "egress-run --user alice --allow docs.example:7 --";

#[test]
fn an_interactive_shell_runs_its_command_and_gives_the_terminal_back() {
    let lab = Lab::new();
    let mut terminal = lab.terminal();
    for shell in ["dash", "bash --norc"] {
        let command = format!("{shell} -i -c '/bin/echo works; :'");
        for line in [
            format!("{WRAPPER} {command}"),
            format!("{WRAPPER} {command} </dev/null"),
            format!("(set -o pipefail; {WRAPPER} {command} | cat)"),
        ] {
            terminal.enter(&format!("{line}; echo status $?")).wait_for("works");
            assert_eq!(terminal.wait_for(Terminal::PROMPT).lines().last(), Some("status 0"), "{line}");
        }
        // An agent that starts such a shell, and a script around the wrapper, can both read on afterwards.
        let agent =
            lab.write("/tmp/agent", format!("#!/bin/sh\n{command} && read -r a && echo agent got $a"));
        let script = lab
            .write("/tmp/script", format!("#!/bin/sh\n{WRAPPER} {agent} && read -r s && echo script got $s"));
        terminal.enter(script).wait_for("works");
        terminal.press("one\n").wait_for("agent got one");
        terminal.press("two\n").wait_for("script got two");
        terminal.wait_for(Terminal::PROMPT);
    }
}

#[test]
fn a_shell_inside_has_job_control() {
    let lab = Lab::new();
    let mut terminal = lab.terminal();
    terminal.enter(&format!("PS1='inner> ' {WRAPPER} dash -i; echo status $?")).wait_for("inner> ");
    terminal.enter("sh -c 'echo ready; exec cat'").wait_for("ready");
    terminal.press("\x1a").wait_for("Stopped");
    terminal.wait_for("inner> ");
    terminal.enter("fg").wait_for("cat");
    // The shell names the job before it hands over the terminal, so only an answer shows that the job has it.
    terminal.enter("awake").wait_for("awake");
    terminal.press("\x03").wait_for("inner> ");
    terminal.enter("exit 0").wait_for("status 0");
}

#[test]
fn ctrl_z_and_ctrl_c_reach_a_script_and_its_sandbox_whichever_has_the_terminal() {
    let lab = Lab::new();
    let mut terminal = lab.terminal();
    for first in [":", "stty sane"] {
        let command =
            format!("trap \"echo resumed\" CONT; {first}; echo ready; while :; do sleep 9 & wait; done");
        let script =
            lab.write("/tmp/script", format!("#!/bin/sh\n{WRAPPER} sh -c '{command}'\necho went on"));
        terminal.enter(script).wait_for("ready");
        terminal.press("\x1a").wait_for("Stopped");
        terminal.wait_for(Terminal::PROMPT);
        terminal.enter("fg").wait_for("resumed");
        assert!(!terminal.press("\x03").wait_for(Terminal::PROMPT).contains("went on"));
    }
}

#[test]
fn a_background_job_stops_when_it_reads_and_a_pipeline_keeps_its_keyboard() {
    let lab = Lab::new();
    let mut terminal = lab.terminal();
    terminal.enter(&format!("set -b; {WRAPPER} sh -c 'read -r a; echo got $a' &")).wait_for("Stopped");
    terminal.enter("fg").press("one\n").wait_for("got one");
    terminal.wait_for(Terminal::PROMPT);

    let pager = "sh -c 'read -r a; echo $a; read -r a </dev/tty; echo pager got $a'";
    terminal.enter(&format!("{WRAPPER} sh -c 'echo ready; exec sleep 99' | {pager}")).wait_for("ready");
    terminal.press("two\n").wait_for("pager got two");
    terminal.press("\x03").wait_for(Terminal::PROMPT);
}
