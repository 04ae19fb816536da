//! The commands that work on a bucket, with no cluster.

use std::time::Duration;

use anyhow::{Context, Result};
use humpyard_bucket::{Bucket, Location, Owner};
use serde_json::{Value, json};

use crate::args::{StorageAction, StorageArgs};
use crate::output::{Rows, print};

const PATIENCE: Duration = Duration::from_secs(120);

/// clap would repeat a URL that it refuses, and with it any secret in it.
pub fn location(url: Option<String>) -> Result<Option<Location>> {
    Ok(url.map(|url| url.parse()).transpose()?)
}

pub async fn run(action: StorageAction, args: StorageArgs) -> Result<()> {
    let location = location(args.storage)?.context("give the bucket as --storage URL")?;
    let now = Bucket::check(&location, Owner(rand::random())).await?;
    let StorageAction::Gc { dry_run, older_than } = action else {
        return print(&match args.json {
            true => format!("{:#}", json!({ "storage": location.to_string(), "state": "usable" })),
            false => format!("{location} can be written, read, listed and deleted from."),
        });
    };
    let bucket = Bucket::open(&location, PATIENCE)?;
    let mut rows = Vec::new();
    for (owner, holding) in bucket.survey(now).await? {
        let state = match (holding.is_garbage(older_than), dry_run) {
            (false, _) => "kept",
            (true, true) => "garbage",
            (true, false) => bucket.remove(owner, None).await.map(|()| "removed")?,
        };
        rows.push(json!({
            "owner": owner.to_string(),
            "state": state,
            "objects": holding.objects,
            "bytes": holding.bytes,
            "silent_seconds": holding.silence.as_secs(),
        }));
    }
    let rows = Rows { name: "objects or leases", rows };
    print(&if args.json { format!("{:#}", Value::Array(rows.rows)) } else { rows.table() })
}
