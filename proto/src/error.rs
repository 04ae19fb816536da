//! The one error type, and its one mapping to and from gRPC.

use std::fmt::Display;

use prost::Message;
use tonic::{Code, Status};

use crate::rpc::{ErrorDetail, ErrorKind};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with a message that names its cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    address: Option<String>,
}

/// What the caller should do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    /// Make the call again, perhaps to another server.
    Retry,
    /// Push to the slot's successor.
    ReplaceSlot,
    /// Run the map tasks again.
    Recompute,
    /// Give up.
    Abort,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), address: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub fn corrupt(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Corrupt, message)
    }

    pub fn internal(cause: impl Display) -> Self {
        Self::new(ErrorKind::Internal, cause.to_string())
    }

    /// Refuses the setting `name`, and suggests the nearest of `known` or else lists them.
    pub fn unknown_setting(name: &str, known: &[impl AsRef<str>]) -> Self {
        let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
        let distance = |other: &&&str| {
            strsim::damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase())
        };
        let remedy = match known.iter().min_by_key(distance) {
            Some(nearest) if distance(&nearest) <= 3 => format!("did you mean `{nearest}`?"),
            _ => format!("the settings are {}", known.join(", ")),
        };
        Self::invalid(format!("unknown setting `{name}`; {remedy}"))
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The leader for [`ErrorKind::NotLeader`]; otherwise the worker at fault, if there is one.
    pub fn address(&self) -> Option<&str> {
        self.address.as_deref()
    }

    pub fn with_address(mut self, address: impl Display) -> Self {
        self.address = Some(address.to_string());
        self
    }

    /// Names the worker at fault, unless one further along the path is named already.
    pub fn blame(self, worker: impl Display) -> Self {
        if self.address.is_some() {
            return self;
        }
        self.context(format_args!("worker {worker}")).with_address(worker)
    }

    /// Says what was being done.
    pub fn context(mut self, context: impl Display) -> Self {
        self.message = format!("{context}: {}", self.message);
        self
    }

    pub fn recovery(&self) -> Recovery {
        use ErrorKind::*;
        match self.kind {
            Unavailable | NotLeader => Recovery::Retry,
            Sealed | StaleGrant | Storage => Recovery::ReplaceSlot,
            Removed | Lost | Corrupt => Recovery::Recompute,
            Internal | Invalid | TooFewWorkers | LeaseExpired | NotRegistered | Unauthenticated
            | Forbidden | OverQuota => Recovery::Abort,
        }
    }
}

/// Unwraps a field that protobuf makes optional but the protocol requires.
pub fn required<T>(field: Option<T>, name: &str) -> Result<T> {
    field.ok_or_else(|| Error::invalid(format!("the message has no {name}")))
}

impl From<Error> for Status {
    fn from(Error { kind, message, address }: Error) -> Self {
        let code = match kind {
            ErrorKind::Internal | ErrorKind::Storage => Code::Internal,
            ErrorKind::Invalid => Code::InvalidArgument,
            ErrorKind::Unavailable | ErrorKind::NotLeader => Code::Unavailable,
            ErrorKind::Lost | ErrorKind::Corrupt => Code::DataLoss,
            ErrorKind::Unauthenticated => Code::Unauthenticated,
            ErrorKind::Forbidden => Code::PermissionDenied,
            _ => Code::FailedPrecondition,
        };
        let detail = ErrorDetail { kind: kind.into(), message, address };
        Status::with_details(code, &detail.message, detail.encode_to_vec().into())
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        if let Ok(detail) = ErrorDetail::decode(status.details())
            && !detail.message.is_empty()
        {
            return Self { kind: detail.kind(), message: detail.message, address: detail.address };
        }
        if status.code() == Code::Unimplemented {
            return Self::invalid("the address belongs to another kind of server");
        }
        // This is how tonic refuses a message that is too long.
        if status.code() == Code::OutOfRange {
            return Self::invalid(status.message());
        }
        // Without our detail the status came from the transport, whose innermost cause says most.
        let causes = std::iter::successors(std::error::Error::source(&status), |e| e.source());
        Self::unavailable(causes.last().map_or_else(|| status.message().into(), |e| e.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kind_message_and_culprit_survive_grpc() {
        let sent = Error::new(ErrorKind::Sealed, "closed").blame("peer:1");
        let received = Error::from(Status::from(sent)).blame("primary:1");
        assert_eq!(received.recovery(), Recovery::ReplaceSlot);
        assert_eq!(received.address(), Some("peer:1"));
        assert_eq!(received.to_string(), "worker peer:1: closed");
    }

    #[test]
    fn unknown_setting_suggests_only_a_near_name() {
        let known = ["memory", "masters"];
        assert!(Error::unknown_setting("memroy", &known).to_string().ends_with("`memory`?"));
        assert!(Error::unknown_setting("colour-scheme", &known).to_string().ends_with("masters"));
    }
}
