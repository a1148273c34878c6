//! The variables that only a sandbox itself can work out, since they depend on its image.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

/// Where a container has the programs that its runner has brought from `--agents-image`.
pub(crate) const TOOLS: &str = "/hexfleet/agents/tools";
/// A login shell sets PATH anew, and this script then restores it from [`KEPT_PATH`].
pub(crate) const PROFILE: &str = "/etc/profile.d/zz-hexfleet.sh";
pub(crate) const KEPT_PATH: &str = "HEX_SANDBOX_PATH";
/// How a dev container names a variable of its image.
pub(crate) const OF_IMAGE: &str = "containerEnv:";

const CERTIFICATES: [&str; 3] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
];

/// Replaces each `${...}` for whose content `value_of` has a value. The others stay as they are.
pub(crate) fn replace(text: &str, mut value_of: impl FnMut(&str) -> Option<String>) -> String {
    let (mut replaced, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${")
        && let Some((inner, after)) = after.split_once('}')
    {
        replaced += before;
        replaced += &value_of(inner).unwrap_or_else(|| format!("${{{inner}}}"));
        rest = after;
    }
    replaced + rest
}

/// Splits `NAME` or `NAME:default`.
pub(crate) fn name_and_default(variable: &str) -> (&str, &str) {
    variable.split_once(':').unwrap_or((variable, ""))
}

/// All that a process gets on top of the shim's own variables. `given` wins over `templates`.
pub(super) fn complete(
    templates: Vec<(String, String)>,
    given: Vec<(String, String)>,
) -> BTreeMap<String, String> {
    let of_image = |inner: &str| {
        let (name, default) = name_and_default(inner.strip_prefix(OF_IMAGE)?);
        Some(std::env::var(name).unwrap_or_else(|_| default.to_owned()))
    };
    let filled = templates.into_iter().map(|(name, template)| (name, replace(&template, of_image)));
    let mut env: BTreeMap<_, _> = filled.chain(given).collect();
    if Path::new(TOOLS).exists() {
        // They come last, so the image's own programs win.
        let own = env.remove("PATH").or_else(|| std::env::var("PATH").ok()).unwrap_or_default();
        env.insert("PATH".to_owned(), format!("{own}:{TOOLS}/bin"));
        let bundle = format!("{TOOLS}/ca-certificates.crt");
        let has_own = CERTIFICATES.iter().any(|bundle| Path::new(bundle).exists());
        if !has_own && Path::new(&bundle).exists() {
            for name in ["SSL_CERT_FILE", "GIT_SSL_CAINFO"] {
                if std::env::var_os(name).is_none() {
                    env.entry(name.to_owned()).or_insert(bundle.clone());
                }
            }
        }
    }
    if Path::new(PROFILE).exists() {
        let path = env.get("PATH").cloned().or_else(|| std::env::var("PATH").ok());
        env.extend(path.map(|path| (KEPT_PATH.to_owned(), path)));
    }
    env
}

/// Why a program could not be started. One that lacks its C library fails as one that is absent does.
pub(super) fn explain(error: &io::Error) -> String {
    let mut libraries = std::fs::read_dir("/lib").into_iter().flatten().flatten();
    let has_musl = libraries.any(|file| file.file_name().to_string_lossy().starts_with("ld-musl-"));
    if error.kind() == io::ErrorKind::NotFound && has_musl && std::process::id() == 1 {
        return format!(
            "{error}. The image has musl, as Alpine does, and programs for glibc such as claude cannot run there; for those, use a variant of the image that is based on Debian"
        );
    }
    error.to_string()
}
