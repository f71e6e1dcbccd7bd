//! The tokens that issuers mark with a prefix. Each has a sample in the tests.

use super::alphabet::Set::{Alnum, Base64, Digit, Hex, Upper, Url};
use super::checks::Check::{self, AwsKeyId, Bech32, BotNumber, Crc32Base62, Crc32Hex, Jwt};
use super::shape::Piece::{self, Run, Text};
use super::shape::{MORE, Shape};

pub(super) static KINDS: &[Shape] = &[
    kind("1password-service-token", &["ops_eyJ"], &[Run(Base64, 100, MORE)]),
    kind("age-secret-key", &["AGE-SECRET-KEY-1"], &[Run(Upper, 58, 58)]).with(Bech32),
    kind("airtable-token", &["pat"], &[Run(Alnum, 14, 14), Text("."), Run(Hex, 64, 64)]),
    kind("alibaba-access-key", &["LTAI"], &[Run(Alnum, 20, 20)]),
    kind("anthropic-admin-key", &["sk-ant-admin01-"], &[Run(Url, 32, MORE)]),
    kind("anthropic-api-key", &["sk-ant-api"], &[Run(Digit, 2, 2), Text("-"), Run(Url, 32, MORE)]),
    kind("anthropic-oauth-token", &["sk-ant-oat01-", "sk-ant-ort01-"], &[Run(Url, 32, MORE)]),
    kind("artifactory-key", &["AKCp"], &[Run(Alnum, 69, 69)]),
    kind("atlassian-token", &["ATATT3", "ATCTT3"], &[Run(Base64, 100, MORE)]),
    kind("aws-access-key-id", &["AKIA", "ASIA", "ABIA", "ACCA"], &[Run(Upper, 16, 16)]).with(AwsKeyId),
    kind("aws-bedrock-key", &["ABSKQmVkcm9ja0FQSUtleS", "bedrock-api-key-YmVk"], &[Run(Base64, 40, MORE)]),
    kind("brevo-key", &["xkeysib-", "xsmtpsib-"], &[Run(Hex, 64, 64), Text("-"), Run(Alnum, 16, 16)]),
    kind("buildkite-token", &["bkua_"], &[Run(Alnum, 40, MORE)]),
    kind("circleci-token", &["CCIPAT_", "CCIPRJ_"], &[Run(Alnum, 20, 24), Text("_"), Run(Hex, 40, 40)]),
    kind("clojars-token", &["CLOJARS_"], &[Run(Hex, 60, 60)]),
    kind("crates-io-token", &["cio"], &[Run(Alnum, 32, 32)]),
    kind("databricks-token", &["dapi"], &[Run(Hex, 32, 32)]),
    kind("digitalocean-token", &["dop_v1_", "doo_v1_", "dor_v1_"], &[Run(Hex, 64, 64)]),
    kind("discord-webhook", &["/api/webhooks/"], &[Run(Digit, 17, 20), Text("/"), Run(Url, 60, MORE)]),
    kind("docker-token", &["dckr_pat_", "dckr_oat_"], &[Run(Url, 27, MORE)]),
    kind(
        "doppler-token",
        &["dp.pt.", "dp.sa.", "dp.said.", "dp.ct.", "dp.st.", "dp.scim.", "dp.audit."],
        &[Run(Alnum, 40, 44)],
    ),
    // A service token may name its environment.
    kind("doppler-token", &["dp.st."], &[Run(Url, 2, 35), Text("."), Run(Alnum, 40, 44)]),
    kind("dynatrace-token", &["dt0c01.", "dt0s01."], &[Run(Upper, 24, 24), Text("."), Run(Upper, 64, 64)]),
    kind("figma-token", &["figd_"], &[Run(Url, 40, MORE)]),
    kind("flyio-token", &["fm2_lJ"], &[Run(Base64, 80, MORE)]),
    kind("github-app-token", &["ghu_", "ghs_"], &[Run(Alnum, 36, 36)]).with(Crc32Base62),
    kind("github-fine-grained-token", &["github_pat_"], &[Run(Alnum, 22, 22), Text("_"), Run(Alnum, 59, 59)]),
    kind("github-oauth-token", &["gho_"], &[Run(Alnum, 36, 36)]).with(Crc32Base62),
    kind("github-refresh-token", &["ghr_"], &[Run(Alnum, 36, MORE)]),
    kind("github-token", &["ghp_"], &[Run(Alnum, 36, 36)]).with(Crc32Base62),
    kind("gitlab-deploy-token", &["gldt-"], &[Run(Url, 20, MORE)]),
    kind("gitlab-runner-token", &["glrt-", "glrtr-", "GR1348941"], &[Run(Url, 20, MORE)]),
    kind(
        "gitlab-service-token",
        &["glptt-", "gloas-", "glagent-", "glcbt-", "glft-", "glimt-", "glsoat-", "glffct-"],
        &[Run(Url, 20, MORE)],
    ),
    kind("gitlab-token", &["glpat-"], &[Run(Url, 20, MORE)]),
    kind("google-api-key", &["AIza"], &[Run(Url, 35, 35)]),
    kind("google-api-key", &["AQ.Ab8RN6"], &[Run(Url, 40, MORE)]),
    kind("google-oauth-secret", &["GOCSPX-"], &[Run(Url, 28, 28)]),
    kind("google-oauth-token", &["ya29.", "ya29.c."], &[Run(Url, 40, MORE)]),
    kind("grafana-cloud-token", &["glc_eyJ"], &[Run(Base64, 32, MORE)]),
    kind("grafana-service-token", &["glsa_"], &[Run(Alnum, 32, 32), Text("_"), Run(Hex, 8, 8)])
        .with(Crc32Hex),
    kind("groq-key", &["gsk_"], &[Run(Alnum, 52, 52)]),
    kind("heroku-token", &["HRKU-"], &[Run(Url, 36, MORE)]),
    kind(
        "hubspot-token",
        &["pat-na1-", "pat-na2-", "pat-eu1-"],
        &[
            Run(Hex, 8, 8),
            Text("-"),
            Run(Hex, 4, 4),
            Text("-"),
            Run(Hex, 4, 4),
            Text("-"),
            Run(Hex, 4, 4),
            Text("-"),
            Run(Hex, 12, 12),
        ],
    ),
    kind("huggingface-token", &["hf_", "api_org_"], &[Run(Alnum, 34, 34)]),
    kind("jwt", &[".eyJ"], &[Run(Url, 4, MORE), Text("."), Run(Url, 16, MORE)]).with(Jwt),
    kind("langsmith-key", &["lsv2_pt_", "lsv2_sk_"], &[Run(Hex, 32, 32), Text("_"), Run(Hex, 10, 10)]),
    kind("linear-key", &["lin_api_"], &[Run(Alnum, 40, 40)]),
    kind("mapbox-secret-token", &["sk.eyJ"], &[Run(Url, 20, MORE), Text("."), Run(Url, 20, MORE)]),
    kind("netlify-token", &["nfp_", "nfc_", "nfo_", "nfu_", "nfb_"], &[Run(Alnum, 36, 36)]),
    kind("new-relic-key", &["NRAK-"], &[Run(Upper, 27, 27)]),
    kind("notion-token", &["ntn_"], &[Run(Digit, 11, 11), Run(Alnum, 35, 35)]),
    kind("npm-token", &["npm_"], &[Run(Alnum, 36, 36)]).with(Crc32Base62),
    kind("nuget-key", &["oy2"], &[Run(Alnum, 43, 43)]),
    kind("openai-key", &["sk-proj-", "sk-svcacct-", "sk-admin-"], &[Run(Url, 32, MORE)]),
    kind("openai-key", &["sk-"], &[Run(Alnum, 48, 48)]),
    kind("openrouter-key", &["sk-or-v1-"], &[Run(Hex, 64, 64)]),
    kind("perplexity-key", &["pplx-"], &[Run(Alnum, 48, 48)]),
    kind("pinecone-key", &["pcsk_"], &[Run(Alnum, 5, 6), Text("_"), Run(Alnum, 60, MORE)]),
    kind("planetscale-token", &["pscale_tkn_", "pscale_pw_", "pscale_oauth_"], &[Run(Url, 32, MORE)]),
    kind("postman-key", &["PMAK-"], &[Run(Hex, 24, 24), Text("-"), Run(Hex, 34, 34)]),
    kind("pulumi-token", &["pul-"], &[Run(Hex, 40, 40)]),
    kind("pypi-token", &["pypi-AgE"], &[Run(Url, 50, MORE)]),
    kind("replicate-token", &["r8_"], &[Run(Alnum, 37, 37)]),
    kind("rubygems-key", &["rubygems_"], &[Run(Hex, 48, 48)]),
    kind("sendgrid-key", &["SG."], &[Run(Url, 22, 22), Text("."), Run(Url, 43, 43)]),
    kind("sentry-token", &["sntrys_eyJ", "sntryu_"], &[Run(Base64, 60, MORE)]),
    kind("shopify-token", &["shpat_", "shpca_", "shppa_", "shpss_"], &[Run(Hex, 32, 32)]),
    kind(
        "slack-app-token",
        &["xapp-1-"],
        &[Run(Upper, 9, 13), Text("-"), Run(Digit, 10, 14), Text("-"), Run(Alnum, 32, MORE)],
    ),
    kind("slack-bot-token", &["xoxb-"], &[Run(Digit, 8, 14), Text("-"), Run(Url, 24, MORE)]),
    kind(
        "slack-user-token",
        &["xoxp-", "xoxa-", "xoxr-", "xoxs-", "xoxc-", "xoxe-"],
        &[Run(Digit, 1, 14), Text("-"), Run(Url, 24, MORE)],
    ),
    kind(
        "slack-webhook",
        &["slack.com/services/"],
        &[Run(Upper, 9, 13), Text("/"), Run(Upper, 9, 13), Text("/"), Run(Alnum, 24, MORE)],
    ),
    kind("sonar-token", &["squ_", "sqp_", "sqa_"], &[Run(Hex, 40, 40)]),
    kind("sourcegraph-token", &["sgp_"], &[Run(Hex, 16, 16), Text("_"), Run(Hex, 40, 40)]),
    kind("square-token", &["sq0atp-", "sq0csp-"], &[Run(Url, 22, MORE)]),
    kind("stripe-key", &["sk_live_", "rk_live_", "sk_test_", "rk_test_"], &[Run(Alnum, 24, MORE)]),
    kind("stripe-webhook-secret", &["whsec_"], &[Run(Base64, 32, MORE)]),
    kind("supabase-key", &["sb_secret_"], &[Run(Url, 31, MORE)]),
    kind("supabase-token", &["sbp_"], &[Run(Hex, 40, 40)]),
    kind(
        "tailscale-key",
        &["tskey-auth-", "tskey-api-", "tskey-client-"],
        &[Run(Alnum, 8, 20), Text("-"), Run(Alnum, 20, MORE)],
    ),
    kind("telegram-bot-token", &[":AA"], &[Run(Url, 33, 33)]).with(BotNumber),
    kind("terraform-token", &["atlasv1."], &[Run(Url, 60, MORE)]),
    kind("vault-token", &["hvs.", "hvb.", "hvr."], &[Run(Url, 24, MORE)]),
    kind("xai-key", &["xai-"], &[Run(Alnum, 80, 80)]),
];

const fn kind(name: &'static str, prefixes: &'static [&'static str], body: &'static [Piece]) -> Shape {
    Shape { name, prefixes, body, check: None }
}

impl Shape {
    const fn with(self, check: Check) -> Self {
        Self { check: Some(check), ..self }
    }
}
