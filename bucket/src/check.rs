//! Tries at start-up everything that will be needed, and says which part is wrong.

use std::time::{Duration, SystemTime};

use humpyard_proto::{Error, ErrorKind, Result};
use object_store::ObjectStoreExt;

use crate::layout::LEASES;
use crate::{Bucket, Location, Owner};

/// Little enough to report a wrong endpoint promptly.
const PATIENCE: Duration = Duration::from_secs(5);
/// What stores call a request whose credentials they do not accept.
const BAD_CREDENTIALS: [&str; 7] = [
    "401 ",
    "InvalidAccessKeyId",
    "SignatureDoesNotMatch",
    "ExpiredToken",
    "InvalidToken",
    "AuthenticationFailed",
    "InvalidSecurity",
];

impl Bucket {
    /// Writes, reads, lists and deletes a lease of `nobody`, a random owner. Returns the time by the
    /// store's clock.
    pub async fn check(location: &Location, nobody: Owner) -> Result<SystemTime> {
        let bucket = Self::open(location, PATIENCE)?;
        let path = bucket.path(nobody.lease_name());
        bucket.renew_lease(nobody, Duration::ZERO).await.map_err(|e| diagnose(e, "write"))?;
        let tried = async {
            bucket.read_whole(&path).await.map_err(|e| diagnose(e, "read"))?;
            let leases =
                bucket.list(&bucket.path(LEASES)).await.map_err(|e| diagnose(e, "list"))?;
            let start_and_abort = async || {
                let mut upload = bucket.call(bucket.store.put_multipart(&path)).await?;
                match bucket.call(upload.abort()).await {
                    // A retry finds that the first request has done it.
                    Err(error) if error.kind() == ErrorKind::Lost => Ok(()),
                    outcome => outcome,
                }
            };
            let aborted = bucket.retry("abort an upload of", &path, start_and_abort).await;
            aborted.map_err(|e| diagnose(e, "abort multipart uploads"))?;
            let ours = leases.into_iter().find(|lease| lease.location == path);
            ours.ok_or_else(|| {
                Error::invalid(format!("{location} does not list what it was given"))
            })
        };
        let tried = tried.await;
        let deleted = bucket.delete(std::slice::from_ref(&path)).await;
        let now = tried?.last_modified.into();
        deleted.map(|()| now).map_err(|e| diagnose(e, "delete"))
    }
}

fn diagnose(error: Error, permission: &str) -> Error {
    let text = error.to_string();
    let says = |words: &[&str]| words.iter().any(|word| text.contains(word));
    let verdict: String = match error.kind() {
        ErrorKind::Lost if permission == "write" => "the bucket does not exist".into(),
        ErrorKind::Unavailable => {
            return error.context("the store does not answer, or no credentials were found");
        }
        _ if says(&BAD_CREDENTIALS) => "the credentials are not accepted".into(),
        _ if says(&["redirect", "301 ", "AuthorizationHeaderMalformed"]) => {
            "the bucket is in another region; set AWS_REGION or fs.s3a.endpoint.region".into()
        }
        _ if says(&["403 ", "AccessDenied", "AccessControlException", "Permission denied"]) => {
            format!("the permission to {permission} is missing")
        }
        _ => "the store refuses".into(),
    };
    Error::invalid(text).context(verdict)
}
