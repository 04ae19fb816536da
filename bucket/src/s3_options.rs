//! Gathers S3's settings under `object_store`'s names: from Hadoop's keys, then from `AWS_*`
//! variables, then from AWS's shared files. With no keys from these, the store asks for a role's.

use std::path::PathBuf;

use humpyard_proto::{Error, Result};
use ini::Ini;

use crate::location::Options;

const KEY_ID: &str = "aws_access_key_id";
const SECRET: &str = "aws_secret_access_key";
const TOKEN: &str = "aws_session_token";
const REGION: &str = "aws_region";
/// Of the names for an endpoint, this one beats the others.
const ENDPOINT: &str = "aws_endpoint_url_s3";

pub fn gather(bucket: &str, variables: &Options, hadoop: &Options) -> Result<Options> {
    let ours =
        variables.iter().filter(|(name, value)| name.starts_with("aws_") && !value.is_empty());
    let mut options: Options = ours.map(|(name, value)| (name.clone(), value.clone())).collect();
    add_hadoop_keys(&mut options, |name| {
        let forms = [format!("fs.s3a.bucket.{bucket}.{name}"), format!("fs.s3a.{name}")];
        let value = forms.iter().find_map(|form| hadoop.get(form));
        value.map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    })?;
    add_profile(&mut options)?;
    let mut endpoints = options.iter().filter(|(name, _)| name.starts_with("aws_endpoint"));
    if endpoints.any(|(_, url)| url.starts_with("http://")) {
        options.entry("aws_allow_http".into()).or_insert("true".into());
    }
    Ok(options)
}

fn add_hadoop_keys(options: &mut Options, s3a: impl Fn(&str) -> Option<String>) -> Result<()> {
    if s3a("access.key").is_some() {
        // A token is good only with its own keys.
        options.remove(TOKEN);
    }
    let plain = s3a("connection.ssl.enabled").is_some_and(|on| on.eq_ignore_ascii_case("false"));
    let endpoint = s3a("endpoint").map(|endpoint| match endpoint.contains("://") {
        true => endpoint,
        false => format!("{}://{endpoint}", if plain { "http" } else { "https" }),
    });
    // With AWS's central endpoint S3A looks the bucket up, so that one is as good as none.
    let endpoint = endpoint.filter(|url| url != "https://s3.amazonaws.com");

    // Hadoop takes a bare number as milliseconds, and zero as no limit.
    let timeout = s3a("connection.request.timeout").filter(|time| !time.starts_with('0'));
    let timeout = timeout.map(|time| if time.parse::<u64>().is_ok() { time + "ms" } else { time });

    let algorithm = s3a("encryption.algorithm").or(s3a("server-side-encryption-algorithm"));
    let key = s3a("encryption.key").or(s3a("server-side-encryption.key"));
    let (encryption, kms_key, customer_key) = match algorithm.map(|a| a.to_uppercase()).as_deref() {
        None => (None, None, None),
        Some("AES256") => (Some("AES256"), None, None),
        Some("SSE-KMS") => (Some("aws:kms"), key, None),
        Some("DSSE-KMS") => (Some("aws:kms:dsse"), key, None),
        Some("SSE-C") => (Some("sse-c"), None, key),
        Some(_) => {
            return Err(Error::invalid(
                "fs.s3a.encryption.algorithm must be AES256, SSE-KMS, DSSE-KMS or SSE-C",
            ));
        }
    };
    let settings = [
        (KEY_ID, s3a("access.key")),
        (SECRET, s3a("secret.key")),
        (TOKEN, s3a("session.token")),
        (REGION, s3a("endpoint.region")),
        (ENDPOINT, endpoint),
        ("aws_timeout", timeout),
        ("aws_server_side_encryption", encryption.map(Into::into)),
        ("aws_sse_kms_key_id", kms_key),
        ("aws_sse_customer_key_base64", customer_key),
    ];
    options.extend(settings.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
    Ok(())
}

/// Takes a profile's static keys and its region, where nothing else has given any.
fn add_profile(options: &mut Options) -> Result<()> {
    let profile = options.get("aws_profile").cloned().unwrap_or("default".into());
    let has_any =
        |options: &Options, names: &[&str]| names.iter().any(|n| options.contains_key(*n));
    let has_keys = has_any(options, &[KEY_ID, "aws_web_identity_token_file"]);
    if !has_keys {
        let file = shared_file(options, "aws_shared_credentials_file", "credentials")?;
        for name in [KEY_ID, SECRET, TOKEN] {
            options.extend(file.get_from(Some(&profile), name).map(|v| (name.into(), v.into())));
        }
    }
    if !has_any(options, &[REGION, "aws_default_region"]) {
        let file = shared_file(options, "aws_config_file", "config")?;
        let sections = [format!("profile {profile}"), profile];
        let region = sections.iter().find_map(|section| file.get_from(Some(section), "region"));
        options.extend(region.map(|region| (REGION.into(), region.into())));
    }
    Ok(())
}

/// A file that is absent or out of this user's reach is empty.
fn shared_file(options: &Options, variable: &str, name: &str) -> Result<Ini> {
    let usual = || std::env::home_dir().unwrap_or_default().join(".aws").join(name);
    let path = options.get(variable).map_or_else(usual, PathBuf::from);
    match Ini::load_from_file_noescape(&path) {
        Ok(file) => Ok(file),
        Err(ini::Error::Io(cause)) if cause.kind() != std::io::ErrorKind::InvalidData => {
            Ok(Ini::new())
        }
        Err(cause) => Err(Error::invalid(format!("{}: {cause}", path.display()))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(pairs: &[(&str, &str)]) -> Options {
        pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
    }

    #[test]
    fn a_buckets_own_keys_beat_the_general_ones_and_those_the_variables() {
        let variables = options(&[(KEY_ID, "env"), (TOKEN, "env"), (REGION, "env")]);
        let hadoop = options(&[
            ("fs.s3a.access.key", "general"),
            ("fs.s3a.bucket.b.access.key", " own "),
            ("fs.s3a.bucket.other.secret.key", "other"),
            ("fs.s3a.secret.key", "general"),
            ("fs.s3a.endpoint", "store:9000"),
            ("fs.s3a.connection.ssl.enabled", "False"),
            ("fs.s3a.server-side-encryption-algorithm", "SSE-KMS"),
            ("fs.s3a.encryption.key", "alias/k"),
        ]);
        let expected = options(&[
            (KEY_ID, "own"),
            (SECRET, "general"),
            (REGION, "env"),
            (ENDPOINT, "http://store:9000"),
            ("aws_allow_http", "true"),
            ("aws_server_side_encryption", "aws:kms"),
            ("aws_sse_kms_key_id", "alias/k"),
        ]);
        assert_eq!(gather("b", &variables, &hadoop).unwrap(), expected);
        let client_side = options(&[("fs.s3a.encryption.algorithm", "CSE-KMS")]);
        assert!(gather("b", &variables, &client_side).is_err());
    }

    #[test]
    fn a_profile_gives_keys_and_a_region() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = "\u{feff}[default]\r\naws_access_key_id = no\r\n[p]\r\naws_access_key_id = id\r\n\
                    aws_secret_access_key=a/b+c=\r\n[profile p]\r\nregion = r\r\n";
        std::fs::write(&file, text).unwrap();
        let path = file.path().to_str().unwrap();
        let variables = [
            ("aws_profile", "p"),
            ("aws_shared_credentials_file", path),
            ("aws_config_file", path),
        ];
        let found = gather("b", &options(&variables), &Options::new()).unwrap();
        assert_eq!([KEY_ID, SECRET, REGION].map(|name| &*found[name]), ["id", "a/b+c=", "r"]);
    }
}
