//! Secrets whose random part follows a dot or another mark.

use egress_content::scan::Kind;

use crate::samples::fill;
use crate::{findings, seeded};

#[test]
fn a_dot_does_not_cut_a_secret_from_its_name_or_its_prefix() {
    let rng = &mut seeded(1);
    for (kind, template) in [
        ("google-api-key", "GEMINI_API_KEY=AQ.Ab8RN6{w44}"),
        ("google-api-key", "use AQ.Ab8RN6{w44} for now"),
        ("doppler-token", "dp.st.prd.{a42}"),
        ("doppler-token", "dp.st.the_long_name-of_an_environment_eu.{a42}"),
        ("doppler-token", "dp.said.{a42}"),
        ("secret-assignment", "SERVICE_API_KEY=v1.eu.{a40}"),
        ("secret-assignment", "\"clientSecret\": \"{a3}8Q~{a34}\""),
        ("secret-assignment", "API_TOKEN={d3}|{a40}"),
        ("bearer-token", "Authorization: Bearer sl.u.{w60}"),
        ("password-assignment", "DB_PASSWORD=X7{a5}.k2{a5}9Q"),
    ] {
        for _ in 0..20 {
            let text = fill(rng, template);
            let found: Vec<_> = findings(&text).into_iter().map(|found| found.kind).collect();
            assert_eq!(found, [Kind::Secret(kind)], "{text}");
        }
    }
}

#[test]
fn a_path_in_code_is_no_secret() {
    for text in [
        "api_key = settings.AWS_S3_V4_SIGNING_KEY_2",
        "secret: process.env.OAUTH2_CLIENT_SECRET_V2,",
        "const secret = config.oauth2ClientSecretV2Base64;",
        "password = args.db2_pass2",
        "password: this.form.newPassword2",
    ] {
        assert_eq!(findings(text), [], "{text}");
    }
}
