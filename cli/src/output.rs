//! Rows that print as a table or as JSON.

use std::io::{ErrorKind, Write};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use bytesize::ByteSize;
use comfy_table::{Table, presets};
use serde_json::Value;

/// JSON objects with the same keys in the same order.
pub struct Rows {
    /// What they are, in the plural.
    pub name: &'static str,
    pub rows: Vec<Value>,
}

impl Rows {
    pub fn table(&self) -> String {
        let objects = || self.rows.iter().filter_map(Value::as_object);
        let Some(first) = objects().next() else { return format!("No {}.", self.name) };
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        table.set_header(first.keys().map(|key| heading(key)));
        table.add_rows(
            objects()
                .map(|row| row.iter().map(|(key, value)| cell(key, value)).collect::<Vec<_>>()),
        );
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
        table.trim_fmt()
    }
}

fn heading(key: &str) -> String {
    let key = key.trim_end_matches("_bytes").replace("_per_", "/");
    key.replace('_', " ").to_uppercase()
}

fn cell(key: &str, value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::Number(bytes) if key.ends_with("bytes") => {
            ByteSize(bytes.as_u64().unwrap_or(0)).to_string()
        }
        Value::Number(number) if number.is_f64() => {
            let number = number.as_f64().unwrap_or(0.0);
            let decimals = [1.0, 10.0, 100.0].iter().filter(|bound| number < **bound).count();
            format!("{number:.decimals$}")
        }
        // An application chooses its label, and must not be able to drive the operator's terminal.
        Value::String(text) => text
            .chars()
            .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() })
            .collect(),
        Value::Array(items) if items.is_empty() => "-".into(),
        Value::Array(items) => {
            items.iter().map(|item| cell(key, item)).collect::<Vec<_>>().join(",")
        }
        Value::Object(range) => format!("{}..{}", range["start"], range["end"]),
        other => other.to_string(),
    }
}

pub fn time(unix_ms: u64) -> String {
    const END_OF_9999: u64 = 253_402_300_799_000;
    let time = UNIX_EPOCH + Duration::from_millis(unix_ms.min(END_OF_9999));
    humantime::format_rfc3339_seconds(time).to_string()
}

/// JSON leaves these as they are, though a terminal takes them as commands or turns text around.
fn escape_for_terminal(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\u{7f}'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                escaped += &format!("\\u{:04x}", c as u32);
            }
            _ => escaped.push(c),
        }
    }
    escaped
}

/// A reader that has seen enough, such as `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    let text = escape_for_terminal(text);
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
