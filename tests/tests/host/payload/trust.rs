//! A sandbox trusts the gateway and all that it trusted before, however its clients find their roots and
//! whatever changes while it runs.

use std::fs;

use egress_tests::{ALICE, CA_FILE, Ca, Lab, ROOT, Response, Running, Sandbox};

use super::{PYTHON, certified_site, lab_with_clients, sandbox};

const RULE: &str = "allow: [{host: api.example, check: payload}, own.example]";
const AWS_SETTINGS: &str = "AWS_ACCESS_KEY_ID=a AWS_SECRET_ACCESS_KEY=b AWS_REGION=r AWS_DEFAULT_REGION=r \
    AWS_MAX_ATTEMPTS=1 AWS_EC2_METADATA_DISABLED=true";
/// With no variable left, curl has only the system's bundle to go by.
const BARE_CURL: &str = "sh('env -i curl -so /dev/null -w %{http_code} https://HOST/')";

/// Serves `own.example` under a root that the host does not know, which is left in `/srv/own/own.crt`.
fn site_with_own_root(lab: &Lab) -> Running {
    let (own, (file, address)) = (Ca::new(), certified_site(lab, "own.example"));
    let identity = own.issue(&["own.example"]);
    lab.write(&file, identity.certificate_pem + &identity.key_pem);
    lab.write("/srv/own/own.crt", own.pem());
    let mut server =
        lab.internet.sh(&format!("exec openssl s_server -www -cert {file} -accept {address}:443")).spawn();
    while server.read_line() != "ACCEPT" {}
    server
}

/// A sandbox that root starts, and one that alice starts in a user namespace.
fn both_starters(lab: &Lab) -> [Sandbox; 2] {
    [lab.sandbox(), lab.sandbox_of(ALICE)]
}

#[test]
fn a_go_aws_program_with_its_own_http_client_starts_and_boto3_trusts_the_gateway() {
    let lab = Lab::builder().share_cached("clients").share_cached("go-clients").build();
    let identity = "<GetCallerIdentityResult><Account>123</Account></GetCallerIdentityResult>";
    let answer = format!("<GetCallerIdentityResponse>{identity}</GetCallerIdentityResponse>");
    let _api = lab.site_with("api.example", move |_| Response::new(200, answer.clone()));
    lab.write("/srv/aws.py", include_str!("aws.py"));
    let script = format!(
        "export {AWS_SETTINGS}; /srv/go-clients/aws https://api.example && {PYTHON} /srv/aws.py https://api.example"
    );
    sandbox(&lab, RULE).sh(&script).output().assert_success().assert_stdout("123\n123\n");
    assert_eq!(lab.audit().matching("event=request decision=allow").len(), 2);
}

#[test]
fn trust_outlasts_update_ca_certificates_on_the_host_and_its_new_roots_arrive() {
    let lab = Lab::new();
    let (_api, _own) = (lab.site("api.example"), site_with_own_root(&lab));
    lab.policy(RULE);
    let _daemon = lab.daemon();
    let mut probes = both_starters(&lab).map(Sandbox::probe);
    for probe in &mut probes {
        probe.expect(&BARE_CURL.replace("HOST", "api.example"), "200");
        assert!(probe.ask(&BARE_CURL.replace("HOST", "own.example")).contains("exit 60"));
    }
    lab.write("/srv/own/lab.crt", lab.ca.pem());
    lab.write("/etc/ca-certificates.conf", "# No roots but the local ones.\n");
    lab.sh("update-ca-certificates --localcertsdir /srv/own").output().assert_success();
    // The bundle alone, without the links beside it.
    let own = format!(
        "curl -so /dev/null -w %{{http_code}} --capath /none --cacert {CA_FILE} https://own.example/"
    );
    for probe in &mut probes {
        probe.expect(&BARE_CURL.replace("HOST", "api.example"), "200");
        probe.eventually(&format!("sh('{own}')"), "200");
    }
    lab.sandbox().probe().expect(&format!("sh('{own}')"), "200");
}

#[test]
fn trust_outlasts_update_ca_certificates_inside_and_the_hosts_store_is_unchanged() {
    let lab = Lab::new();
    let (_api, _own) = (lab.site("api.example"), site_with_own_root(&lab));
    lab.write("/etc/ca-certificates.conf", "# No roots but the local ones.\n");
    let script = "cp /srv/own/own.crt /usr/local/share/ca-certificates && update-ca-certificates >&2 &&
        env -i curl -sS https://api.example/ https://own.example/";
    let output = lab.sandbox_of(ROOT).policy(lab.policy(RULE)).sh(script).output();
    output.assert_success().assert_stdout_has("hello from api.example");
    assert_eq!(fs::read_to_string(CA_FILE).unwrap(), lab.ca.pem());
}

#[test]
fn a_trust_store_with_a_mount_in_it_keeps_that_mount() {
    let lab = Lab::new();
    let _api = lab.site("api.example");
    lab.write("/etc/ssl/certs/mounted.txt", "");
    lab.write("/srv/mounted.txt", "mounted\n");
    lab.sh("mount --bind /srv/mounted.txt /etc/ssl/certs/mounted.txt").output().assert_success();
    let output = sandbox(&lab, RULE)
        .sh("cat /etc/ssl/certs/mounted.txt; env -i curl -sS https://api.example/")
        .output();
    output.assert_stdout_has("mounted\nhello from api.example");
}

#[test]
fn roots_that_the_caller_names_for_one_client_are_kept_beside_the_gateways() {
    let lab = lab_with_clients();
    let (api, _own) = (lab.site("api.example"), site_with_own_root(&lab));
    let own = "/srv/own/own.crt";
    lab.write("/srv/aws.py", include_str!("aws.py"));
    // None of these finds what it asks for, but each gets past TLS: to the gateway, and to the caller's server.
    let clients = [
        ("GIT_SSL_CAINFO", "git ls-remote https://HOST/git".to_owned()),
        ("PIP_CERT", format!("{PYTHON} -m pip index versions a --retries 0 -i https://HOST/pip")),
        (
            "npm_config_cafile",
            "npm view a --fetch-retries 0 --no-update-notifier --registry https://HOST/npm".to_owned(),
        ),
        ("AWS_CA_BUNDLE", format!("{AWS_SETTINGS} {PYTHON} /srv/aws.py https://api.example/aws")),
    ];
    for (variable, client) in clients {
        let before = api.server.requests().len();
        let script = ["api.example", "own.example"].map(|host| client.replace("HOST", host)).join("\n");
        let output = sandbox(&lab, RULE).env(variable, own).sh(&script).output();
        assert!(api.server.requests().len() > before, "{output}");
        output.assert_never_says("certificate");
    }
    // The sandbox's own variables outrank these.
    let requests = format!("{PYTHON} -c \"import requests; requests.get('https://own.example/')\"");
    let curl = "curl -sS https://own.example/ https://api.example/";
    for (variable, value, client) in [
        ("CURL_CA_BUNDLE", own, &*requests),
        ("SSL_CERT_FILE", own, curl),
        ("SSL_CERT_DIR", "/srv/own", curl),
    ] {
        sandbox(&lab, RULE).env(variable, value).sh(client).output().assert_success();
    }
}

#[test]
fn gnutls_trusts_the_gateway_through_p11_kit() {
    let lab = Lab::new();
    let _api = lab.site("api.example");
    // Debian registers the module in another package than the one that holds it.
    lab.write("/etc/pkcs11/modules/p11-kit-trust.module", "module: p11-kit-trust.so\ntrust-policy: yes\n");
    // Fedora's module reads a folder of sources. Debian's is built to read this path, whatever is there.
    lab.write("/etc/pki/ca-trust/source/anchors/lab.crt", lab.ca.pem());
    lab.sh(&format!("ln -sf /etc/pki/ca-trust/source {CA_FILE}")).output().assert_success();
    let client = "gnutls-cli --x509cafile 'pkcs11:model=p11-kit-trust' api.example </dev/null";
    lab.sh(client).output().assert_success();
    sandbox(&lab, RULE).sh(client).output().assert_success().assert_stdout_has("egress sandbox CA");
}

#[test]
fn a_first_payload_rule_works_in_running_sandboxes_and_programs() {
    let lab = lab_with_clients();
    let api = lab.site("api.example");
    lab.policy("allow: [api.example]");
    let _daemon = lab.daemon();
    let mut probes = both_starters(&lab).map(Sandbox::probe);
    let fetch = "console.log('up'); process.stdin.on('end', async () => console.log((await fetch('https://api.example/')).status)).resume()";
    let mut node = lab.sandbox().command("node").args(["-e", fetch]).spawn();
    assert_eq!(node.read_line(), "up");
    let mut prepared = lab.sandbox().env("REQUESTS_CA_BUNDLE", CA_FILE).probe();

    lab.policy("allow: [{host: api.example, check: payload}]");
    lab.egress("reload").output().assert_success().assert_stdout_has("a restart to get REQUESTS_CA_BUNDLE");
    node.finish().assert_success().assert_stdout_has("200");
    for probe in &mut probes {
        probe.expect("https('api.example')", "200").expect(&BARE_CURL.replace("HOST", "api.example"), "200");
    }
    probes[0].expect(&format!("sh('{PYTHON} /srv/client.py httpx harmless')"), "200");
    prepared.expect(&format!("sh('{PYTHON} /srv/client.py requests harmless')"), "200");
    assert_eq!((api.server.requests().len(), lab.audit().matching("event=request").len()), (7, 7));
}

#[test]
fn without_a_payload_rule_clients_keep_their_own_roots_and_root_its_store() {
    let lab = lab_with_clients();
    let (_api, _own) = (lab.site("api.example"), site_with_own_root(&lab));
    lab.policy("allow: [api.example, own.example]\nnesting: true");
    let _daemon = lab.daemon();
    let session = "import requests; s = requests.Session(); s.verify = '/srv/own/own.crt'; s.get('https://own.example/')";
    lab.sandbox().command(PYTHON).args(["-c", session]).output().assert_success();

    let nested = "bwrap --bind / / --tmpfs /sys sh -c 'cat $SSL_CERT_FILE $DENO_CERT && curl -sS https://api.example/'";
    lab.sandbox().sh(nested).output().assert_success().assert_stdout_has("hello from api.example");

    lab.sandbox_of(ROOT)
        .options("--write /etc/ssl/certs")
        .sh("cp /srv/own/own.crt /etc/ssl/certs")
        .output()
        .assert_success();
    assert!(fs::exists("/etc/ssl/certs/own.crt").unwrap());

    // On a host with no roots, a runtime's own are all that there is.
    fs::remove_file(CA_FILE).unwrap();
    lab.sandbox().sh("echo \"[$SSL_CERT_FILE]\"").output().assert_stdout("[]\n");
}

#[test]
fn a_client_with_a_bare_environment_is_told_that_it_lacks_the_variables() {
    let lab = lab_with_clients();
    let api = lab.site("api.example");
    let node = "node -e \"fetch('https://api.example/').catch(() => setTimeout(() => {}, 300))\"";
    for client in [node, &format!("{PYTHON} /srv/client.py httpx harmless")] {
        let output = sandbox(&lab, RULE).sh(&format!("env -i PATH=$PATH {client}")).output();
        output.assert_stderr_has("does not trust the gateway").assert_stderr_has("egress mcp");
    }
    assert!(api.server.requests().is_empty());
    let unused = "openssl s_client -connect api.example:443 </dev/null";
    sandbox(&lab, RULE).sh(unused).output().assert_success().assert_never_says("does not trust");
}
