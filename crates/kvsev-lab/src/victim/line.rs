//! A line of real Auth VMs, under an owner that leaves out a check which the real store makes.

use auth_protocol::Head;
use auth_protocol::owner::{
    Confirmation, EndOfPredecessor, Epoch, FirstEpoch, NewLine, OwnerKey, Progress, Renewal, Step,
};
use kvsev_tree::{Map, Root};
use snp_mailbox::{HostError, LaunchSpec};

use super::weak::RootHolder;
use super::{Depth, Flaw, Objection};
use crate::host::LabHost;
use crate::machine::VmId;
use crate::random;

pub(super) fn launch_spec(host_data: [u8; 32], parameters: &[u8]) -> LaunchSpec {
    LaunchSpec::new(auth_vm_kernel::IMAGE)
        .with_host_data(host_data)
        .with_parameters(parameters)
}

/// A weak store's way to one guest. It is plain data, so it is replayed with the rest.
#[derive(Clone)]
pub(super) struct Link {
    host: LabHost,
    pub(super) id: VmId,
    greeting: Vec<u8>,
}

impl Link {
    pub(super) fn launch(host: &LabHost, spec: &LaunchSpec) -> Result<Self, HostError> {
        let (id, greeting) = host.open(spec)?;
        let host = host.clone();
        Ok(Self { host, id, greeting })
    }

    pub(super) fn call(&self, request: &[u8]) -> Result<Vec<u8>, HostError> {
        self.host.carry(self.id, request)
    }
}

/// It never verifies a report. Only the attacks on [`Flaw::UncheckedReports`] make use of that.
#[derive(Clone)]
pub(super) struct Line {
    epoch: Epoch,
    vm: Link,
    successors: LaunchSpec,
    /// The last challenge, if they are counted.
    count: Option<u128>,
}

impl Line {
    pub(super) fn start(host: &LabHost, flaw: Flaw) -> Result<Self, Objection> {
        let line = OwnerKey::from_seed(&random()?).new_line(random()?);
        let host_data = line.origin().host_data();
        let vm = Link::launch(host, &launch_spec(host_data, &line.first_parameters()))?;
        let head = Head::first(line.origin().store_id(), *Map::empty_root().as_bytes());
        let report = NewLine::report_in(&vm.greeting)?;
        let end = match host.machine().sp.proves_decommission() {
            true => EndOfPredecessor::Proved,
            false => EndOfPredecessor::HostsWord,
        };
        let first = line.start(&report, head, end);
        FirstEpoch::parse_reply(&vm.call(&first.request)?)?;
        Ok(Self {
            epoch: first.epoch,
            vm,
            successors: launch_spec(host_data, &first.successor_parameters),
            count: (flaw == Flaw::CountedChallenges).then_some(0),
        })
    }

    fn challenge(&mut self) -> Result<[u8; 16], Objection> {
        let Some(count) = &mut self.count else {
            return Ok(random()?);
        };
        *count += 1;
        Ok(count.to_le_bytes())
    }
}

impl RootHolder for Line {
    const DEPTH: Depth = Depth::Everything;

    fn confirm(&mut self, root: Root) -> Result<(), Objection> {
        let challenge = self.challenge()?;
        let answer = Confirmation::parse(&self.vm.call(&Confirmation::request(&challenge))?)?;
        let held = self
            .epoch
            .confirms_root(root.as_bytes(), &challenge, &answer);
        let wrong = || Objection::new("the Auth VM does not confirm the root");
        held.then_some(()).ok_or_else(wrong)
    }

    fn advance(&mut self, old: Root, new: Root) -> Result<(), Objection> {
        let host = self.vm.host.clone();
        let successor = Link::launch(&host, &self.successors)?;
        let (old, new) = (*old.as_bytes(), *new.as_bytes());
        let mut renewal = Renewal::new(&self.epoch, old, new, &successor.greeting)?;
        let challenge = self.challenge()?;
        loop {
            let reply = match renewal.step(&challenge) {
                Step::AskCurrent(request) => self.vm.call(&request)?,
                Step::AskSuccessor(request) => successor.call(&request)?,
                Step::RetireCurrent => {
                    host.end(self.vm.id);
                    renewal.current_retired();
                    continue;
                }
            };
            match renewal.receive(&challenge, &reply)? {
                Progress::Continue => {}
                Progress::Declined(reason) => return Err(reason.into()),
                Progress::Sealed(epoch) => {
                    (self.epoch, self.vm) = (epoch, successor);
                    return Ok(());
                }
            }
        }
    }
}
