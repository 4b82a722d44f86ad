//! The primary's seat: an empty key under one of etcd's leases.
//!
//! Renewing a lease adds no revision. A new leader starts every lease again, so an election in etcd
//! does not cost the primary its seat.

use std::sync::Arc;

use kvsev::{Bid, Occupant, Seat, WitnessError};
use serde_json::{Value, json};

use crate::gateway::Gateway;
use crate::register::Register;

const SECONDS: u8 = 3;

pub(crate) struct Candidate {
    gateway: Arc<Gateway>,
    key: String,
    /// In decimal, as the gateway spells it.
    lease: Option<String>,
}

fn unusable() -> WitnessError {
    WitnessError::NoAnswer("the reply is not etcd's".into())
}

impl Candidate {
    pub(crate) fn new(gateway: Arc<Gateway>, register: &Register) -> Self {
        let (key, lease) = (register.key("primary"), None);
        Self {
            gateway,
            key,
            lease,
        }
    }

    fn call(&self, method: &str, request: &Value) -> Result<Value, WitnessError> {
        let reply = self.gateway.call(method, &request.to_string())?;
        serde_json::from_slice(&reply).map_err(|_| unusable())
    }

    /// Renews the candidate's lease, or replaces one that has run out.
    fn living_lease(&mut self) -> Result<String, WitnessError> {
        if let Some(lease) = &self.lease {
            let reply = self.call("lease/keepalive", &json!({ "ID": lease }))?;
            // The gateway leaves out a number that is zero.
            if reply.get("result").ok_or_else(unusable)?["TTL"].is_string() {
                return Ok(lease.clone());
            }
        }
        let reply = self.call("lease/grant", &json!({ "TTL": SECONDS }))?;
        let lease = reply["ID"].as_str().ok_or_else(unusable)?;
        Ok(self.lease.insert(lease.into()).clone())
    }

    /// Runs `transaction`, whose last step reads the key.
    fn occupant(&self, transaction: &Value) -> Result<Occupant, WitnessError> {
        let reply = self.call("kv/txn", transaction)?;
        let last = reply["responses"].as_array().and_then(|all| all.last());
        let found = last.and_then(|it| it.get("response_range"));
        Ok(match &found.ok_or_else(unusable)?["kvs"][0]["lease"] {
            Value::Null => Occupant::Nobody,
            lease if lease.as_str() == self.lease.as_deref() => Occupant::Caller,
            _ => Occupant::Another,
        })
    }
}

impl Seat for Candidate {
    fn bid(&mut self, bid: Bid) -> Result<Occupant, WitnessError> {
        let fetch = json!({ "request_range": { "key": self.key } });
        let lease = match bid {
            Bid::Keep | Bid::Seize => Some(self.living_lease()?),
            Bid::Leave => {
                let revoke = |lease| self.call("lease/revoke", &json!({ "ID": lease }));
                self.lease.iter().try_for_each(|it| revoke(it).map(drop))?;
                None
            }
            Bid::Look => None,
        };
        // A transaction that only reads is not logged.
        let found = self.occupant(&json!({ "success": [fetch] }))?;
        let put = json!({ "request_put": { "key": self.key, "lease": lease } });
        match (bid, found) {
            (Bid::Seize, _) => self.occupant(&json!({ "success": [put, fetch] })),
            (Bid::Keep, Occupant::Nobody) => self.occupant(&json!({
                "compare": [{ "key": self.key, "result": "EQUAL", "target": "LEASE", "lease": "0" }],
                "success": [put, fetch],
                "failure": [fetch],
            })),
            _ => Ok(found),
        }
    }
}
