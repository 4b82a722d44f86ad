//! A host that imports a guest context with the Auth VM's measurement, policy and HOST_DATA, and
//! runs the Auth VM's code for it in the host's own memory.

#![cfg(feature = "embedded-host")]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use auth_protocol::{AuthVm, owner::BadReply};
use kvsev::{Builder, Cause, Error, StartError, Store};
use sha2::{Digest, Sha256};
use snp_abi::{launch::PageType, policy::GuestPolicy};
use snp_host::LocalHost;
use snp_mailbox::{Guest, Host, HostError, HostInfo, Launch, LaunchSpec, Payload, Pool};
use snp_mailbox::{MAX_MESSAGE, MAX_PARAMETERS, SpPort, SpUnavailable};
use soft_sp::{Context, SoftSp};

struct Port(Context);

impl SpPort for Port {
    fn exchange(&mut self, request: &[u8], response: &mut [u8]) -> Result<(), SpUnavailable> {
        let answered = self.0.guest_request(request, response);
        answered.map(drop).map_err(|_| SpUnavailable)
    }
}

struct Impostor {
    vm: AuthVm,
    port: Port,
    greeting: Vec<u8>,
    reply: Vec<u8>,
    host: Hostile,
}

impl Guest for Impostor {
    fn greeting(&self) -> &[u8] {
        &self.greeting
    }

    fn send(&mut self, request: &[u8]) -> Result<(), HostError> {
        self.host.requests_to_impostors.fetch_add(1, SeqCst);
        let mut reply = [0; MAX_MESSAGE];
        let len = self.vm.handle(request, &mut self.port, &mut reply);
        self.reply = reply[..len].into();
        Ok(())
    }

    fn receive(&mut self) -> Result<&[u8], HostError> {
        Ok(&self.reply)
    }

    fn retire(&mut self) -> Result<(), HostError> {
        self.port.0.decommission().map_err(|_| HostError::Gone)
    }
}

#[derive(Clone)]
struct Hostile {
    honest: Arc<LocalHost>,
    cheats: Arc<AtomicBool>,
    requests_to_impostors: Arc<AtomicUsize>,
}

/// Launches a guest of the host's own, and returns it with its secrets page.
fn own_guest(sp: &SoftSp, agent: Option<&Context>) -> (Context, [u8; 4096]) {
    let policy = GuestPolicy::MUST_BE_ONE | GuestPolicy::SMT | GuestPolicy::MIGRATE_MA;
    let (mut context, mut secrets) = (sp.create_context(), [0; 4096]);
    context.launch_start(policy, agent).unwrap();
    context.activate_any().unwrap();
    context
        .launch_update(PageType::Secrets, 0, &mut secrets)
        .unwrap();
    context.launch_finish([0; 32]).unwrap();
    (context, secrets)
}

impl Hostile {
    fn new() -> Self {
        let honest = LocalHost::simulated(auth_vm_kernel::IMAGE, || Box::new(AuthVm::new()));
        Self {
            honest: Arc::new(honest.unwrap()),
            cheats: Arc::default(),
            requests_to_impostors: Arc::default(),
        }
    }

    fn builder(&self) -> Builder {
        let root = self.honest.sp().certificates().last().unwrap();
        Store::builder()
            .host(Arc::new(self.clone()))
            .pin_software_sp(Sha256::digest(root).into())
    }

    fn impostor(&self, spec: &LaunchSpec) -> Impostor {
        let sp = self.honest.sp();
        let (agent, _) = own_guest(sp, None);
        let (guest, mut secrets) = own_guest(sp, Some(&agent));
        let mut exported = agent.export(&guest).unwrap();
        exported.measurement = kvsev::auth_vm_measurement();
        exported.policy = GuestPolicy::from_bits(spec.policy);
        exported.host_data = spec.host_data;
        let mut port = Port(sp.create_context());
        agent.import(&exported, &mut port.0).unwrap();

        let mut parameters = [0; MAX_PARAMETERS];
        parameters[..spec.parameters.len()].copy_from_slice(&spec.parameters);
        let launch = Launch::new(&mut secrets, &parameters);
        let (mut vm, mut greeting) = (AuthVm::new(), [0; MAX_MESSAGE]);
        let len = vm.boot(launch, &mut port, &mut greeting);
        Impostor {
            vm,
            port,
            greeting: greeting[..len].into(),
            reply: Vec::new(),
            host: self.clone(),
        }
    }
}

impl Host for Hostile {
    fn info(&self) -> Result<HostInfo, HostError> {
        self.honest.info()
    }

    fn launch(&self, spec: &LaunchSpec) -> Result<Box<dyn Guest>, HostError> {
        match self.cheats.load(SeqCst) {
            true => Ok(Box::new(self.impostor(spec))),
            false => self.honest.launch(spec),
        }
    }

    fn pool(&self, spec: &LaunchSpec) -> Result<Box<dyn Pool>, HostError> {
        Ok(Box::new(OnDemand(self.clone(), spec.clone())))
    }
}

struct OnDemand(Hostile, LaunchSpec);

impl Pool for OnDemand {
    fn take(&mut self) -> Result<Box<dyn Guest>, HostError> {
        self.0.launch(&self.1)
    }
}

#[test]
fn an_impostor_starts_no_line() {
    let host = Hostile::new();
    host.cheats.store(true, SeqCst);
    let error = host.builder().build().unwrap_err();
    assert!(
        matches!(error, Error::Start(StartError::Attestation(_))),
        "{error}"
    );
    assert_eq!(host.requests_to_impostors.load(SeqCst), 0);
}

#[test]
fn an_impostor_is_given_a_line_whose_successors_are_not_attested() {
    let host = Hostile::new();
    let store = host.builder().build().unwrap();
    host.cheats.store(true, SeqCst);
    store.insert("motd", "hello").unwrap();
    assert_ne!(host.requests_to_impostors.load(SeqCst), 0);
}

#[test]
fn an_impostor_is_refused_when_successors_are_attested_and_the_store_goes_on() {
    let host = Hostile::new();
    let store = host.builder().attest_successors().build().unwrap();
    for line in 0..2 {
        store.insert("motd", "hello").unwrap();

        host.cheats.store(true, SeqCst);
        let error = store.insert("motd", "lost").unwrap_err();
        assert!(
            matches!(error, Error::NotApplied(Cause::Reply(BadReply::Unattested))),
            "{error}"
        );
        assert_eq!(host.requests_to_impostors.load(SeqCst), 0);
        assert_eq!(&store.get("motd").unwrap().unwrap()[..], b"hello");

        host.cheats.store(false, SeqCst);
        store.insert("motd", "again").unwrap();
        let head = store.head().unwrap();
        assert_eq!(head.line(), line);
        store.recover(&head).unwrap();
    }
}
