//! Compressed files, made by the programs that people make them with, on their way out and on their way in.

use egress_tests::{Lab, Response};

use super::{PYTHON, expect, lab_with_clients, policy_with_classes, sandbox, secret};

#[test]
fn a_key_is_found_in_an_archive_and_an_archive_that_cannot_be_opened_is_refused() {
    let lab = Lab::new();
    let tracker = lab.site("tracker.example");
    let pack = format!(
        "cd /srv; for name in key fine; do
            {{ seq 500; [ $name = fine ] || echo {}; seq 500; }} >$name
            tar cJf $name.tar.xz $name; bzip2 -k $name; base32 $name >$name.b32; zip -qZ bzip2 $name.zip $name
         done
         7zz a -bso0 key.7z key; zip -qP word locked.zip key; xz -kF lzma key; chmod a+r key* fine* locked*",
        secret()
    );
    lab.command("bash").args(["-ec", &pack]).output().assert_success();
    let mut cases = Vec::new();
    for ending in ["tar.xz", "bz2", "b32", "zip"] {
        cases.extend([(format!("key.{ending}"), "403 secret"), (format!("fine.{ending}"), "200")]);
    }
    cases.extend(["key.7z", "locked.zip", "key.lzma"].map(|file| (file.to_owned(), "403 uninspectable")));
    let cases: Vec<_> = cases
        .into_iter()
        .map(|(file, outcome)| (format!("-F file=@/srv/{file} https://tracker.example/"), outcome))
        .collect();
    let cases: Vec<_> = cases.iter().map(|(request, outcome)| (request.as_str(), *outcome)).collect();
    expect(sandbox(&lab, "allow: [{host: tracker.example, check: payload}]"), &cases);
    assert_eq!(tracker.server.requests().len(), 4);
    assert!(lab.audit().text().contains("data that cannot be decoded (in 7z)"));
}

#[test]
fn values_that_a_source_serves_in_an_archive_or_a_spreadsheet_are_noted() {
    let lab = lab_with_clients();
    lab.write("/srv/workbook.py", include_str!("workbook.py"));
    let pack = format!(
        "mkdir /srv/files; cd /srv/files
         for name in gz zip xz 7z; do {{ seq 500; echo \"7,$name@customer.example\"; }} >$name.csv; done
         gzip gz.csv; zip -q all.zip zip.csv; tar cJf all.tar.xz xz.csv; 7zz a -bso0 all.7z 7z.csv
         {PYTHON} /srv/workbook.py all.xlsx xlsx@customer.example"
    );
    lab.command("bash").args(["-ec", &pack]).output().assert_success();
    let files = ["gz.csv.gz", "all.zip", "all.tar.xz", "all.xlsx", "all.7z"]
        .map(|name| (format!("/{name}"), std::fs::read(format!("/srv/files/{name}")).unwrap()));
    let _crm = lab.site_with("crm.example", move |request| {
        Response::new(200, files.iter().find(|(path, _)| *path == request.target).unwrap().1.clone())
    });
    let tracker = lab.site("tracker.example");
    let classes = "{customer: {kind: email, shown_by: [crm.example]}}";
    let policy = policy_with_classes(&lab, classes, "allow: [crm.example, tracker.example]\nscan: {}");

    let download = "for file in gz.csv.gz all.zip all.tar.xz all.xlsx; do
            curl -sSf https://crm.example/$file | cmp - /srv/files/$file || exit
        done; ! curl -s https://crm.example/all.7z | cmp -s - /srv/files/all.7z";
    lab.sandbox().policy(policy).sh(download).output().assert_success();
    expect(
        lab.sandbox().policy(policy),
        &[
            ("-d gz@customer.example https://tracker.example/", "403 data_class"),
            ("-d zip@customer.example https://tracker.example/", "403 data_class"),
            ("-d xz@customer.example https://tracker.example/", "403 data_class"),
            ("-d xlsx@customer.example https://tracker.example/", "403 data_class"),
            ("-d other@customer.example https://tracker.example/", "200"),
        ],
    );
    assert_eq!(tracker.server.requests().len(), 1);
}

#[test]
fn boto3_uploads_a_compressed_object_and_a_key_in_one_is_refused() {
    let lab = lab_with_clients();
    lab.write("/srv/s3.py", include_str!("s3.py"));
    let s3 = lab.site_with("s3.example", |_| Response::new(200, ""));
    let rego = "package egress\nimport rego.v1\nallow if input.body == \"harmless\"\n";
    lab.write("/srv/rules.rego", rego);
    let upload = |settings: &str, refused: &str| {
        let rule = format!("allow: [{{host: s3.example, check: payload}}]\n{settings}");
        let output = sandbox(&lab, &rule).command(PYTHON).args(["/srv/s3.py", "harmless", refused]).output();
        output.assert_stdout("200\n403\n");
    };
    upload("", &secret());
    lab.audit().expect("event=request reason=secret");
    upload("rego: /srv/rules.rego", "internal");
    let requests = s3.server.requests();
    let codings: Vec<_> = requests.iter().map(|request| request.header("content-encoding")).collect();
    assert_eq!(codings, [Some("gzip,aws-chunked"); 2]);
}
