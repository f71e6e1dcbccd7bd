//! A wrapped command at a real terminal, under a shell with job control.

use egress_tests::{Lab, Terminal, wait_until};

const WRAPPER: &str = "egress-run --user alice --allow docs.example:7 --";

fn start_probe(terminal: &mut Terminal) {
    terminal.enter(&format!("{WRAPPER} python3 -SI /srv/probe.py")).wait_for("ready");
}

#[test]
fn a_full_screen_program_gets_raw_keys_and_resizes_and_is_not_written_over() {
    let lab = Lab::new();
    let mut terminal = lab.terminal();
    let editor = lab.write("/tmp/editor.py", include_str!("full_screen.py"));
    terminal.enter(&format!("{WRAPPER} python3 -SI {editor}")).wait_for("[80x24]");
    assert!(terminal.is_raw());
    terminal.resize(50, 132);
    terminal.wait_for("[132x50]");
    terminal.press("\x03").wait_for("[key 3]");

    let mut screen = terminal.press("d").wait_for("[key 100]");
    lab.audit().expect("decision=deny ip=203.0.113.9");
    screen += &terminal.press("x").wait_for("[key 120]");
    assert!(!screen.contains("egress-run"), "{screen:?}");

    assert!(terminal.press("q").wait_for(Terminal::PROMPT).contains("203.0.113.9"));
    assert!(!terminal.is_raw());
}

#[test]
fn the_network_survives_a_handled_ctrl_c_which_arrives_once() {
    let lab = Lab::new();
    let _docs = lab.site("docs.example");
    let mut terminal = lab.terminal();
    start_probe(&mut terminal);
    terminal
        .enter("import signal; hits = []; signal.signal(2, lambda *_: hits.append(os.write(1, b'caught')))");
    terminal.wait_for("ok");
    // Python would put its handler off if the signal came just before a read that blocks.
    terminal.enter("while not hits: os.write(1, b'~'); __import__('time').sleep(.05)").wait_for("~");
    terminal.press("\x03").wait_for("caught");
    terminal.wait_for("ok");
    terminal.enter("tcp('docs.example')").wait_for("ok");
    assert_eq!(terminal.enter("len(hits)").wait_for("\r\n"), "1");
}

#[test]
fn an_unhandled_ctrl_c_ends_the_command_and_the_loop_around_it() {
    let lab = Lab::new();
    let mut terminal = lab.terminal();
    terminal
        .enter(&format!("for n in 1 2; do {WRAPPER} sh -c 'echo ready; exec cat'; done"))
        .wait_for("ready");
    terminal.press("\x03").wait_for(Terminal::PROMPT);
    terminal.enter("echo $? $n; exit").wait_for("130 1");
    lab.assert_nothing_is_left();
}

#[test]
fn ctrl_z_stops_the_job_and_fg_resumes_it() {
    let lab = Lab::new();
    let _docs = lab.site("docs.example");
    let mut terminal = lab.terminal();
    start_probe(&mut terminal);
    terminal.press("\x1a").wait_for("Stopped");
    terminal.wait_for(Terminal::PROMPT);
    terminal.enter("fg").wait_for("probe.py\r\n");
    terminal.enter("tcp('docs.example')").wait_for("ok");

    // Editors stop themselves this way when they read Ctrl-Z in raw mode.
    terminal.enter("import signal; os.kill(os.getpid(), signal.SIGTSTP)").wait_for("Stopped");
    terminal.wait_for(Terminal::PROMPT);
    terminal.enter("fg").wait_for("ok");
}

#[test]
fn a_hang_up_leaves_nothing_behind() {
    let lab = Lab::new();
    let mut terminal = lab.terminal();
    start_probe(&mut terminal);
    terminal.hang_up();
    lab.assert_nothing_is_left();
    lab.audit().expect("event=exit");
    lab.assert_log_verifies();
}

#[test]
fn a_frozen_agents_wrapper_says_how_to_thaw_and_can_be_interrupted() {
    let lab = Lab::new();
    lab.policy("");
    let _daemon = lab.daemon();
    let mut terminal = lab.terminal();
    terminal.enter("egress-run --user alice --agent bot -- sh -c 'echo ready; exec cat'").wait_for("ready");
    lab.egress("freeze bot --reason drill").output().assert_success();
    terminal.wait_for("egress thaw bot");
    terminal.press("\x03").wait_for(Terminal::PROMPT);
    wait_until("the command is gone", || lab.processes().iter().all(|(_, name)| name != "cat"));
}
