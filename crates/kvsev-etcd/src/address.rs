//! `etcd://HOST:PORT[,HOST:PORT...]/NAME`.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ureq::http::uri::Authority;

use crate::error::ConfigError;

const LONGEST_NAME: usize = 128;
const MOST_MEMBERS: usize = 32;

/// The members of one cluster, and the name of one store's register in it:
/// `etcd://HOST:PORT[,HOST:PORT...]/NAME`.
///
/// There are at most 32 members. A name has up to 128 letters, digits, dots, dashes and underscores.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub(crate) members: Vec<Authority>,
    pub(crate) name: String,
}

impl Address {
    pub(crate) fn remote_member(&self) -> Option<&Authority> {
        self.members.iter().find(|member| {
            let host = member.host().trim_matches(['[', ']']);
            let is_loopback = host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
            !is_loopback && !host.eq_ignore_ascii_case("localhost")
        })
    }
}

impl FromStr for Address {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let bad = ConfigError::Address;
        let rest = text.trim().strip_prefix("etcd://");
        let rest = rest.ok_or(bad("it does not begin with etcd://"))?;
        if rest.contains('@') {
            return Err(bad("a user and a password are given apart from it"));
        }
        let (members, name) = rest.split_once('/').unwrap_or((rest, ""));
        let is_plain = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
        if !(1..=LONGEST_NAME).contains(&name.len()) || !name.chars().all(is_plain) {
            return Err(bad(
                "NAME is 1 to 128 letters, digits, dots, dashes or underscores",
            ));
        }
        let member = |text: &str| {
            let member = text.trim().parse::<Authority>().ok()?;
            (member.port_u16()? > 0 && !member.host().is_empty()).then_some(member)
        };
        let members: Option<Vec<_>> = members.split(',').map(member).collect();
        let members = members.ok_or(bad("each member is HOST:PORT"))?;
        if members.len() > MOST_MEMBERS {
            return Err(bad("it has more than 32 members"));
        }
        let name = name.into();
        Ok(Self { members, name })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members = Vec::from_iter(self.members.iter().map(Authority::as_str));
        write!(f, "etcd://{}/{}", members.join(","), self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_prints_as_it_was_typed_and_knows_its_remote_members() {
        for (text, remote) in [
            ("etcd://127.0.0.1:2379/a", None),
            ("etcd://[::1]:1,LocalHost:2/Shard-1.a_b", None),
            (
                "etcd://127.0.0.1:1,localhost.example:2/a",
                Some("localhost.example"),
            ),
            ("etcd://192.0.2.1:2379/a", Some("192.0.2.1")),
        ] {
            let address: Address = format!(" {text}\n").parse().unwrap();
            assert_eq!(address.to_string(), text);
            assert_eq!(address.remote_member().map(Authority::host), remote);
        }
    }

    #[test]
    fn a_bad_address_is_named_and_not_repeated() {
        for (text, cause) in [
            ("http://a:1/b", "etcd://"),
            ("etcd://user:secret@a:1/b", "password"),
            ("etcd://a:1", "NAME is"),
            ("etcd://a:1/b/c", "NAME is"),
            ("etcd://a:1/b?secret", "NAME is"),
            ("etcd://a/b", "each member"),
            ("etcd://a:1,/b", "each member"),
            ("etcd://:1/b", "each member"),
            ("etcd://a:65536/b", "each member"),
            (&format!("etcd://a:1/{}", "b".repeat(129)), "NAME is"),
            (&format!("etcd://{}a:1/b", "a:1,".repeat(32)), "32 members"),
        ] {
            let error = text.parse::<Address>().unwrap_err().to_string();
            assert!(
                error.contains(cause) && !error.contains("secret"),
                "{error}"
            );
        }
    }
}
