//! Which users of the host may connect to a `listen` port.

use egress_tests::{BOB, Lab, Network, Probe};

#[test]
fn only_its_user_and_root_reach_a_listen_port_unless_listen_users_says_otherwise() {
    for network in Network::BOTH {
        let lab = Lab::new();
        let settings = format!("network: {network}\nlisten: [8080]");
        lab.policy(&settings);
        let _daemon = lab.daemon();
        let mut agent = lab.sandbox().agent("bot").probe();
        agent.ok("server = socket.create_server(('::', 8080), family=socket.AF_INET6, dualstack_ipv6=True)");
        let (mut alice, mut root) = (lab.unconfined(), Probe::start(lab.command("python3")));
        let mut bob = Probe::start(lab.command("python3").user(BOB));
        let mut visit = |visitor: &mut Probe, address: &str, name: &str| {
            visitor.ok(&format!("s = dial('{address}', 8080); s.send(b'{name}')"));
            agent.ok("c = server.accept()[0]").expect("c.recv(9).decode()", name);
        };

        for address in ["127.0.0.1", "::1"] {
            // Under `network: host` the SYN is dropped, which shows only as silence, so bob does not wait.
            bob.ok(&format!("s = socket.socket(socket.AF_INET6 if ':' in '{address}' else socket.AF_INET)"));
            bob.ok(&format!("s.setblocking(False); s.connect_ex(('{address}', 8080))"));
            lab.audit()
                .expect(&format!("event=accept reason=listen_user_not_allowed detail=bob ip={address}"));
            // Had bob's connection arrived, it would be the first that the agent accepts.
            visit(&mut alice, address, "alice");
            visit(&mut root, address, "root");
            bob.ok("s.close()");
        }

        for users in ["any", "[bob]"] {
            lab.policy(&format!("{settings}\nlisten_users: {users}"));
            lab.egress("reload").output().assert_success();
            visit(&mut bob, "127.0.0.1", "bob");
        }
        lab.policy(&settings);
        lab.egress("reload").output().assert_success();
        agent.refused("c.settimeout(PATIENCE); ping(c)");
        lab.audit().expect("event=close port=8080 reason=revoked");
    }
}
