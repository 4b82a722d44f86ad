//! The secret that makes a store its owner's.

use std::ops::Deref;

use ring::hkdf;
use zeroize::Zeroizing;

use crate::entropy;
use crate::error::Error;

const KIND: &str = "kvsev-owner-key-";
const VERSION: &str = "v1";

/// The secret of one store. The store's id follows from it, and only its holder can start a line
/// of Auth VMs under that id.
///
/// Its file is one line: `kvsev-owner-key-v1`, a space and 64 hexadecimal digits.
///
/// ```
/// use kvsev::{OwnerKey, Store};
///
/// let file = OwnerKey::generate()?.encode();
/// let key = OwnerKey::decode(file.as_bytes())?;
/// let store = Store::builder().simulated().owner_key(key.clone()).build()?;
/// assert_eq!(store.head()?.store_id(), key.store_id());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("OwnerKey {{ .. }}")]
pub struct OwnerKey(Zeroizing<[u8; 32]>);

/// Bytes that are not an owner key's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseOwnerKeyError(&'static str);

impl OwnerKey {
    /// A new key, from the operating system's generator.
    pub fn generate() -> Result<Self, Error> {
        Ok(Self::from_bytes(&Zeroizing::new(entropy::secret()?)))
    }

    /// The key made of these secret, random bytes.
    pub fn from_bytes(secret: &[u8; 32]) -> Self {
        Self(Zeroizing::new(*secret))
    }

    /// The id of this key's store. It is public.
    pub fn store_id(&self) -> [u8; 32] {
        self.for_protocol().new_line([0; 32]).origin().store_id()
    }

    /// The contents of the key's file, which are wiped when they are dropped.
    pub fn encode(&self) -> impl Deref<Target = String> + use<> {
        let digits = Zeroizing::new(hex::encode(self.0.as_slice()));
        Zeroizing::new([KIND, VERSION, " ", &digits, "\n"].concat())
    }

    /// Reads the contents of a key's file, in UTF-8. Lines that do not begin as a key does are notes.
    pub fn decode(file: &[u8]) -> Result<Self, ParseOwnerKeyError> {
        let mut keys = (file.split(|byte| b"\r\n".contains(byte))).filter_map(|line| {
            let line = after(line, "\u{feff}").unwrap_or(line);
            after(line.trim_ascii(), KIND)
        });
        let rest = keys.next().ok_or(ParseOwnerKeyError(
            "no line begins with `kvsev-owner-key` in UTF-8, so it is no owner key",
        ))?;
        if keys.next().is_some() {
            return Err(ParseOwnerKeyError("it holds more than one owner key"));
        }
        let digits = after(rest, VERSION)
            .filter(|rest| rest.first().is_none_or(u8::is_ascii_whitespace))
            .ok_or(ParseOwnerKeyError(
                "the owner key is not in format v1, and no other is known",
            ))?;
        let mut key = Self::from_bytes(&[0; 32]);
        hex::decode_to_slice(digits.trim_ascii(), &mut *key.0)
            .map_err(|_| ParseOwnerKeyError("the owner key is not 64 hexadecimal digits"))?;
        Ok(key)
    }

    /// A secret for one purpose, by HKDF-SHA-256.
    pub(crate) fn derive(&self, purpose: &str, salt: &[u8]) -> Zeroizing<[u8; 32]> {
        let mut secret = Zeroizing::new([0; 32]);
        let key = hkdf::Salt::new(hkdf::HKDF_SHA256, salt).extract(&*self.0);
        key.expand(&[purpose.as_bytes()], hkdf::HKDF_SHA256)
            .and_then(|output| output.fill(&mut *secret))
            .expect("HKDF gives one digest's length");
        secret
    }

    pub(crate) fn for_protocol(&self) -> auth_protocol::owner::OwnerKey {
        auth_protocol::owner::OwnerKey::from_seed(&self.0)
    }
}

/// What follows `start`, in either letter case.
fn after<'a>(text: &'a [u8], start: &str) -> Option<&'a [u8]> {
    let (first, rest) = text.split_at_checked(start.len())?;
    first.eq_ignore_ascii_case(start.as_bytes()).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_1_file_keeps_its_store_id() {
        let line = format!("kvsev-owner-key-v1 {}", "07".repeat(32));
        for file in [
            format!("{line}\n"),
            format!("\u{feff}{line} \r\n"),
            format!(
                "# The shop\n\n  {}",
                line.replace(' ', " \t").to_uppercase()
            ),
        ] {
            let key = OwnerKey::decode(file.as_bytes()).unwrap();
            assert_eq!(*key.encode(), format!("{line}\n"));
            assert_eq!(
                hex::encode(key.store_id()),
                "ad09f7c7845abb53bdbc57dda11fa8f37a0491b3dcf0530affb04159f6d5190f"
            );
        }
        let error = |file: &str| OwnerKey::decode(file.as_bytes()).unwrap_err().0;
        assert!(error(&line[19..]).contains("no owner key"));
        assert!(error(&line.replace("v1", "v2")).contains("format v1"));
        assert!(error(&format!("{line}\n{line}")).contains("more than one"));
        assert!(error(&line[..80]).contains("64 hexadecimal"));
    }
}
