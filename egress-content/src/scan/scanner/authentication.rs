//! Which secrets may stand where a request authenticates itself.
//!
//! An opaque token says nothing of whom it is for, so it may go to any allowed host. A token with an issuer's
//! mark may go to that issuer alone. A private key never authenticates a request.

/// The host that a request is for.
pub(super) struct Recipient<'a> {
    pub host: &'a str,
    pub is_listed: bool,
}

pub(super) const OPAQUE: [&str; 5] =
    ["basic-credentials", "bearer-token", "jwt", "password-assignment", "secret-assignment"];

/// How the names of authentication headers end.
const NAME_ENDINGS: [&str; 9] =
    ["auth", "authorization", "cookie", "credential", "jwt", "key", "password", "secret", "token"];

/// Products that are also run on their customers' own hosts, which are commonly named after them.
const SELF_HOSTED: &[(&str, &[&str])] = &[
    ("artifactory", &["artifactory", "jfrog"]),
    ("atlassian", &["bitbucket", "confluence", "jira"]),
    ("dynatrace", &["dynatrace"]),
    ("github", &["ghe", "github"]),
    ("gitlab", &["gitlab"]),
    ("grafana", &["grafana"]),
    ("sentry", &["sentry"]),
    ("sonar", &["sonar", "sonarqube"]),
    ("sourcegraph", &["sourcegraph"]),
    ("terraform", &["terraform", "tfe"]),
    ("vault", &["openbao", "vault"]),
];

/// The domains that take each vendor's tokens. A kind's name starts with its vendor's.
const ISSUERS: &[(&str, &[&str])] = &[
    ("1password", &["1password.ca", "1password.com", "1password.eu"]),
    ("airtable", &["airtable.com"]),
    ("alibaba", &["aliyuncs.com"]),
    ("anthropic", &["anthropic.com", "claude.ai", "claude.com"]),
    ("artifactory", &["jfrog.io"]),
    ("atlassian", &["atlassian.com", "atlassian.net", "bitbucket.org"]),
    ("aws", &["amazonaws.com", "amazonaws.com.cn", "amazonaws.eu", "api.aws", "on.aws"]),
    ("brevo", &["brevo.com", "sendinblue.com"]),
    ("buildkite", &["buildkite.com"]),
    ("circleci", &["circleci.com"]),
    ("clojars", &["clojars.org"]),
    ("crates-io", &["crates.io"]),
    ("databricks", &["azuredatabricks.net", "databricks.com"]),
    ("digitalocean", &["digitalocean.com"]),
    ("docker", &["docker.com", "docker.io"]),
    ("doppler", &["doppler.com"]),
    ("dynatrace", &["dynatrace.com"]),
    ("figma", &["figma.com"]),
    ("flyio", &["fly.io", "machines.dev"]),
    ("gemini", &["googleapis.com"]),
    (
        "github",
        &["ghcr.io", "ghe.com", "github.ai", "github.com", "githubcopilot.com", "githubusercontent.com"],
    ),
    ("gitlab", &["gitlab-dedicated.com", "gitlab.com"]),
    (
        "google",
        &["accounts.google.com", "gcr.io", "gke.goog", "googleapis.com", "googlesource.com", "pkg.dev"],
    ),
    ("grafana", &["grafana.com", "grafana.net"]),
    ("groq", &["groq.com"]),
    ("heroku", &["heroku.com"]),
    ("hubspot", &["hubapi.com", "hubspot.com"]),
    ("huggingface", &["hf.co", "huggingface.cloud", "huggingface.co"]),
    ("langsmith", &["langchain.com"]),
    ("linear", &["linear.app"]),
    ("mapbox", &["mapbox.com"]),
    ("netlify", &["netlify.com"]),
    ("new-relic", &["newrelic.com"]),
    ("notion", &["notion.com"]),
    ("npm", &["npmjs.com", "npmjs.org", "registry.yarnpkg.com"]),
    ("nuget", &["nuget.org"]),
    ("openai", &["chatgpt.com", "openai.com"]),
    ("openrouter", &["openrouter.ai"]),
    ("perplexity", &["perplexity.ai"]),
    ("pinecone", &["pinecone.io"]),
    ("planetscale", &["planetscale.com", "psdb.cloud"]),
    ("postman", &["getpostman.com", "postman.com"]),
    ("pulumi", &["pulumi.com"]),
    ("pypi", &["pypi.org"]),
    ("replicate", &["replicate.com"]),
    ("rubygems", &["rubygems.org"]),
    ("sendgrid", &["sendgrid.com"]),
    ("sentry", &["sentry.io"]),
    ("shopify", &["myshopify.com", "shopify.com"]),
    ("slack", &["slack-gov.com", "slack.com"]),
    ("sonar", &["sonarcloud.io", "sonarqube.us"]),
    ("sourcegraph", &["sourcegraph.app", "sourcegraph.com", "sourcegraphcloud.com"]),
    ("square", &["squareup.com", "squareupsandbox.com"]),
    ("stripe", &["stripe.com"]),
    ("supabase", &["supabase.co", "supabase.com"]),
    ("tailscale", &["tailscale.com"]),
    ("telegram", &["telegram.org"]),
    ("terraform", &["terraform.io"]),
    ("vault", &["hashicorp.cloud"]),
    ("xai", &["x.ai"]),
];

pub(super) fn authenticates(header: &str) -> bool {
    let name = header.as_bytes();
    let ends = |ending: &&str| {
        name[name.len().saturating_sub(ending.len())..].eq_ignore_ascii_case(ending.as_bytes())
    };
    // Object stores keep headers such as `x-amz-meta-key` with the object, and show them to its readers.
    NAME_ENDINGS.iter().any(ends) && !name.windows(6).any(|word| word.eq_ignore_ascii_case(b"-meta-"))
}

impl Recipient<'_> {
    pub(super) fn issues(&self, kind: &str) -> bool {
        let is_within = |domain: &&str| {
            self.host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        // Under a wildcard the agent chooses the name.
        let first_label = self.host.split('.').next().filter(|_| self.is_listed).unwrap_or_default();
        let is_named_after = |product: &&str| first_label.split('-').any(|word| word == *product);
        of_vendor(ISSUERS, kind).iter().any(is_within)
            || of_vendor(SELF_HOSTED, kind).iter().any(is_named_after)
    }
}

fn of_vendor(table: &[(&str, &'static [&'static str])], kind: &str) -> &'static [&'static str] {
    let is_its = |vendor: &str| kind.strip_prefix(vendor).is_some_and(|rest| rest.starts_with('-'));
    table.iter().find(|(vendor, _)| is_its(vendor)).map_or(&[], |(_, names)| names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_is_opaque_or_has_an_issuer_or_never_authenticates() {
        let mut kinds = crate::scan::secret_kinds();
        kinds.retain(|kind| !OPAQUE.contains(kind) && of_vendor(ISSUERS, kind).is_empty());
        assert_eq!(
            kinds,
            ["age-secret-key", "azure-storage-key", "discord-webhook", "private-key", "url-password"]
        );
    }

    #[test]
    fn a_look_alike_or_a_name_that_the_agent_chose_is_no_issuer() {
        let takes = |host, is_listed| Recipient { host, is_listed }.issues("gitlab-token");
        assert!(takes("gitlab.com", false) && takes("registry.gitlab.com", false));
        assert!(takes("gitlab.acme.example", true) && takes("gitlab-eu.acme.example", true));
        assert!(!takes("evilgitlab.com", true) && !takes("gitlab.com.evil.example", false));
    }
}
