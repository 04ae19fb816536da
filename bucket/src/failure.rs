//! Turns a store's errors into ours: a kind that says what to do, and a cause with no secrets.

use std::error::Error as StdError;
use std::io;

use humpyard_proto::{Error, ErrorKind};
use object_store::RetryError;

/// These come with no status: from HDFS, for one object of a deletion, and from another region.
const REFUSALS: [&str; 3] = ["AccessControlException", "AccessDenied", "redirect without"];

/// Whether a request that got this HTTP status may work if it is repeated.
pub fn is_passing(status: u16) -> bool {
    matches!(status, 408 | 429) || status >= 500 && status != 501
}

pub fn explain(error: &object_store::Error, secrets: &[String]) -> Error {
    let causes = || std::iter::successors(Some(error as &dyn StdError), |cause| (*cause).source());
    let request = causes().find_map(|cause| cause.downcast_ref::<RetryError>());
    // The rest of an answer's body can repeat the request, with its key id and its token.
    if let Some((status, body)) = request.and_then(|r| Some((r.status()?, r.body()))) {
        let code = body.and_then(error_code).unwrap_or_default();
        let kind = match status.as_u16() {
            404 if matches!(error, object_store::Error::NotFound { .. }) => ErrorKind::Lost,
            // This is how a host with no role answers a request for credentials.
            404 if code.is_empty() => ErrorKind::Unavailable,
            status if is_passing(status) || code == "RequestTimeout" => ErrorKind::Unavailable,
            _ => ErrorKind::Invalid,
        };
        return Error::new(kind, format!("{status} {code}").trim_end());
    }
    let mut text = error.to_string();
    if let Some(innermost) = causes().last().map(ToString::to_string).filter(|c| !text.contains(c))
    {
        text = format!("{text}: {innermost}");
    }
    let local = causes().find_map(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind);
    let kind = match (error, local) {
        (object_store::Error::NotFound { .. }, _) => ErrorKind::Lost,
        (_, Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)) => ErrorKind::Storage,
        (_, Some(io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem)) => {
            ErrorKind::Invalid
        }
        _ if REFUSALS.iter().any(|refusal| text.contains(refusal)) => ErrorKind::Invalid,
        (object_store::Error::Generic { .. }, _) => ErrorKind::Unavailable,
        _ => ErrorKind::Invalid,
    };
    Error::new(kind, redact(text.lines().next().unwrap_or_default().into(), secrets))
}

/// The name of the error in a body of S3's, Azure's or Google's, such as `NoSuchBucket`.
fn error_code(body: &str) -> Option<&str> {
    let code = body.split_once("<Code>")?.1.split_once("</Code>")?.0;
    code.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'.').then_some(code)
}

pub fn redact(text: String, secrets: &[String]) -> String {
    secrets.iter().fold(text, |text, secret| text.replace(secret, "(secret)"))
}
