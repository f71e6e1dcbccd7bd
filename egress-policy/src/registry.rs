//! Which names are package registries. Anyone can publish to one and read back from it, so it is
//! both a way out for data and a way in for code.

use crate::host::{HostName, HostPattern};

/// Whether the name is a registry by its labels, or by the policy's own `registries`.
pub(crate) fn is_registry(host: &HostName, listed: &[HostPattern]) -> bool {
    needs_exception(host, listed) || EXCEPTION_OPTIONAL.contains(&host.as_str())
}

/// Whether the name is a registry that a file may allow only with an `exception`.
pub(crate) fn needs_exception(host: &HostName, listed: &[HostPattern]) -> bool {
    has_registry_mark(host)
        || UNMARKED.contains(&host.as_str())
        || listed.iter().any(|pattern| pattern.matches(host))
}

/// Whether a label, or a part of one between hyphens, marks a registry. A final number is ignored.
pub(crate) fn has_registry_mark(host: &HostName) -> bool {
    let mut words = host.as_str().split(['.', '-', '_']);
    words.any(|word| MARKS.contains(&word.trim_end_matches(|c: char| c.is_ascii_digit())))
}

const MARKS: &[&str] = &[
    "anaconda",
    "cocoapods",
    "conda",
    "cpan",
    "cran",
    "crates",
    "goproxy",
    "hackage",
    "maven",
    "metacpan",
    "npm",
    "npmjs",
    "npmmirror",
    "nuget",
    "packagist",
    "pypi",
    "pythonhosted",
    "rubygems",
    "yarnpkg",
];

/// Well-known registries whose names carry no mark.
const UNMARKED: &[&str] = &["jsr.io", "proxy.golang.org", "pub.dev", "repo.hex.pm"];

/// Registries that a valid `version: 1` file may name with no exception, which draws a warning.
const EXCEPTION_OPTIONAL: &[&str] = &[
    "center.conan.io",
    "center2.conan.io",
    "central.sonatype.com",
    "clojars.org",
    "docker.io",
    "galaxy.ansible.com",
    "gcr.io",
    "ghcr.io",
    "hex.pm",
    "index.docker.io",
    "jitpack.io",
    "luarocks.org",
    "open-vsx.org",
    "oss.sonatype.org",
    "plugins-artifacts.gradle.org",
    "plugins.gradle.org",
    "public.ecr.aws",
    "quay.io",
    "registry-1.docker.io",
    "registry.gitlab.com",
    "registry.hub.docker.com",
    "registry.terraform.io",
    "repo.clojars.org",
    "s01.oss.sonatype.org",
    "www.powershellgallery.com",
];
