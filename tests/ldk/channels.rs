//! Real channels between two of LDK's test nodes, whose first keeps its state in a durable store.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use kvsev::{Builder, Error, OpenError};
use kvsev_ldk::LdkStore;
use lightning::chain::channelmonitor::ChannelMonitor;
use lightning::ln::functional_test_utils::*;
use lightning::ln::msgs::BaseMessageHandler;
use lightning::ln::types::ChannelId;
use lightning::util::persist::{KVStoreSync, MonitorUpdatingPersister};
use lightning::util::ser::Writeable;
use lightning::util::test_channel_signer::TestChannelSigner;
use lightning::util::test_utils::{
    TestBroadcaster, TestChainMonitor, TestFeeEstimator, TestKeysInterface, TestLogger,
};
use lightning::{get_monitor, reload_node};

use crate::support::{FileWitness, durable};

/// A payment makes five updates. So the store holds a monitor and updates to it, and has removed others.
const UPDATES_BETWEEN_MONITORS: u64 = 7;

type Persister<'a> = MonitorUpdatingPersister<
    &'a LdkStore,
    &'a TestLogger,
    &'a TestKeysInterface,
    &'a TestKeysInterface,
    &'a TestBroadcaster,
    &'a TestFeeEstimator,
>;

fn persister<'a>(ldk: &'a LdkStore, parts: &'a TestChanMonCfg) -> Persister<'a> {
    MonitorUpdatingPersister::new(
        ldk,
        &parts.logger,
        UPDATES_BETWEEN_MONITORS,
        &parts.keys_manager,
        &parts.keys_manager,
        &parts.tx_broadcaster,
        &parts.fee_estimator,
    )
}

fn persist_through<'a>(node: &mut NodeCfg<'a>, persister: &'a Persister<'a>) {
    node.chain_monitor = TestChainMonitor::new(
        Some(node.chain_source),
        node.tx_broadcaster,
        node.logger,
        node.fee_estimator,
        persister,
        node.keys_manager,
    );
}

fn stored_monitor(ldk: &LdkStore, parts: &TestChanMonCfg) -> ChannelMonitor<TestChannelSigner> {
    let read = persister(ldk, parts).read_all_channel_monitors_with_updates();
    let [(_, monitor)] = read.unwrap().try_into().ok().expect("one monitor");
    monitor
}

fn open_channel(nodes: &Vec<Node<'_, '_, '_>>) -> ChannelId {
    // LDK would draw one at random.
    *nodes[0].connect_style.borrow_mut() = ConnectStyle::FullBlockViaListen;
    create_announced_chan_between_nodes(nodes, 0, 1).2
}

fn with_channel(ldk: &LdkStore, act: impl FnOnce(&[Node<'_, '_, '_>], ChannelId)) {
    let parts = create_chanmon_cfgs(2);
    let persister = persister(ldk, &parts[0]);
    let mut configs = create_node_cfgs(2, &parts);
    persist_through(&mut configs[0], &persister);
    let managers = create_node_chanmgrs(2, &configs, &[None, None]);
    let nodes = create_network(2, &configs, &managers);
    act(&nodes, open_channel(&nodes));
}

fn pay(nodes: &[Node<'_, '_, '_>]) {
    send_payment(&nodes[0], &[&nodes[1]], 100_000);
}

fn witnessed(folder: &Path) -> Builder {
    durable(&folder.join("data")).witness(FileWitness::new(folder))
}

#[test]
fn a_node_restarts_from_a_reopened_store_and_pays_again() {
    let folder = tempfile::tempdir().unwrap();
    let builder = durable(&folder.path().join("data"));
    let store = builder.clone().create().unwrap();
    let ldk = LdkStore::new(store.clone());

    let parts = create_chanmon_cfgs(2);
    let persister = persister(&ldk, &parts[0]);
    let mut configs = create_node_cfgs(2, &parts);
    persist_through(&mut configs[0], &persister);
    let (next_persister, next_chain_monitor);
    let managers = create_node_chanmgrs(2, &configs, &[None, None]);
    let next_manager;
    let mut nodes = create_network(2, &configs, &managers);
    let channel = open_channel(&nodes);
    (0..2).for_each(|_| pay(&nodes));
    (ldk.write("", "", "manager", nodes[0].node.encode())).unwrap();

    let head = store.close().unwrap();
    let reopened = LdkStore::new(builder.expect_head(head).build().unwrap());
    let monitor = stored_monitor(&reopened, &parts[0]);
    assert_eq!(monitor.get_latest_update_id(), 10);
    assert!(monitor == *get_monitor!(nodes[0], channel));
    let name = monitor.persistence_key().to_string();
    let mut updates = reopened.list("monitor_updates", &name).unwrap();
    updates.sort_by_key(|id| id.parse::<u64>().unwrap());
    assert_eq!(updates, ["8", "9", "10"]);

    (nodes[1].node).peer_disconnected(nodes[0].node.get_our_node_id());
    reload_node!(
        nodes[0],
        reopened.read("", "", "manager").unwrap(),
        &[&monitor.encode()],
        next_persister,
        next_chain_monitor,
        next_manager
    );
    reconnect_nodes(ReconnectArgs::new(&nodes[0], &nodes[1]));
    pay(&nodes);
    assert_eq!(get_monitor!(nodes[0], channel).get_latest_update_id(), 15);
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for file in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}

#[test]
fn a_directory_from_before_a_payment_is_refused() {
    for has_witness in [true, false] {
        let folder = tempfile::tempdir().unwrap();
        let [data, old, new] = ["data", "old", "new"].map(|name| folder.path().join(name));
        let mut builder = match has_witness {
            true => witnessed(folder.path()),
            false => durable(&data),
        };
        let store = builder.clone().create().unwrap();
        with_channel(&LdkStore::new(store.clone()), |nodes, _| {
            pay(nodes);
            store.flush().unwrap();
            copy(&data, &old);
            pay(nodes);
        });
        let head = store.close().unwrap();
        if !has_witness {
            builder = builder.expect_head(head);
        }

        fs::rename(&data, &new).unwrap();
        fs::rename(&old, &data).unwrap();
        let refusal = builder.clone().build().unwrap_err();
        let is_rollback = matches!(refusal, Error::Open(OpenError::RolledBack { .. }));
        assert!(is_rollback, "{refusal}");

        fs::remove_dir_all(&data).unwrap();
        fs::rename(&new, &data).unwrap();
        let ldk = LdkStore::new(builder.build().unwrap());
        let monitor = stored_monitor(&ldk, &create_chanmon_cfgs(2)[0]);
        assert_eq!(monitor.get_latest_update_id(), 10);
    }
}

/// Makes this test the node that is killed, and names its folder.
const VICTIM: &str = "KVSEV_TEST_VICTIM";

#[test]
fn a_node_that_is_killed_keeps_every_update_that_it_acted_on() {
    if let Some(folder) = env::var_os(VICTIM) {
        let ldk = LdkStore::new(witnessed(folder.as_ref()).create().unwrap());
        return with_channel(&ldk, |nodes, channel| {
            for _ in 0..100 {
                pay(nodes);
                eprintln!("{}", get_monitor!(nodes[0], channel).get_latest_update_id());
            }
        });
    }

    let folder = tempfile::tempdir().unwrap();
    let mut victim = Command::new(env::current_exe().unwrap())
        .args(["a_node_that_is_killed", "--nocapture"])
        .env(VICTIM, folder.path())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let said = BufReader::new(victim.stderr.take().unwrap()).lines();
    let mut updates = said.filter_map(|line| line.unwrap().parse::<u64>().ok());
    let third = updates.nth(2);
    victim.kill().unwrap();
    victim.wait().unwrap();
    let last = updates.last().or(third).expect("three payments");

    let ldk = LdkStore::new(witnessed(folder.path()).build().unwrap());
    let found = stored_monitor(&ldk, &create_chanmon_cfgs(2)[0]).get_latest_update_id();
    assert!((last..=last + 5).contains(&found), "{found} after {last}");
}
