//! Signing and checking grants, which let a worker open a slot without asking the master.

use std::fmt;

use hmac::{Hmac, KeyInit, Mac};
use prost::Message;
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use crate::rpc::{Grant, GrantTerms};
use crate::{Error, Result};

/// The secret that a cluster's masters and workers share.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GrantKey(pub Vec<u8>);

impl GrantKey {
    pub fn sign(&self, terms: &GrantTerms) -> Grant {
        let terms = terms.encode_to_vec();
        let signature = self.mac(&terms).finalize().into_bytes().to_vec();
        Grant { terms: terms.into(), signature: signature.into() }
    }

    pub fn verify(&self, grant: &Grant) -> Result<GrantTerms> {
        self.mac(&grant.terms).verify_slice(&grant.signature).map_err(|_| {
            Error::invalid("the grant was not signed by the masters of this worker's cluster")
        })?;
        GrantTerms::decode(&grant.terms[..]).map_err(Error::internal)
    }

    fn mac(&self, terms: &[u8]) -> Hmac<Sha256> {
        Hmac::new_from_slice(&self.0).expect("HMAC takes a key of any length").chain_update(terms)
    }
}

impl fmt::Debug for GrantKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("GrantKey(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unchanged_terms_under_the_same_key_verify() {
        let key = GrantKey(vec![1; 32]);
        let terms = GrantTerms { generation: 7, ..Default::default() };
        let mut grant = key.sign(&terms);
        assert_eq!(key.verify(&grant).unwrap(), terms);
        assert!(GrantKey(vec![2; 32]).verify(&grant).is_err());
        grant.terms = GrantTerms { generation: 8, ..terms }.encode_to_vec().into();
        assert!(key.verify(&grant).is_err());
    }
}
