//! The two systemd units.

use std::os::unix::{fs::PermissionsExt, net::UnixDatagram};
use std::{fs, process::Command};

use tempfile::TempDir;

use crate::{AGES, KVSEV, Process, SIMULATED};

const SERVER: &str = include_str!("../../../kvsev-server/kvsev.service");
const DAEMON: &str = include_str!("../../kvsev-host.service");

/// Each word that the unit gives this setting.
fn words<'a>(unit: &'a str, setting: &str) -> Vec<&'a str> {
    let settings = unit.lines().filter_map(|line| line.split_once('='));
    let values = settings.filter(|(name, _)| *name == setting);
    values
        .flat_map(|(_, value)| value.trim_matches('"').split(' '))
        .collect()
}

#[test]
fn the_server_starts_once_the_daemon_listens() {
    for order in ["Wants", "After"] {
        assert!(words(SERVER, order).contains(&"kvsev-host.service"));
    }
    assert_eq!(words(DAEMON, "Type"), ["notify"]);

    let folder = TempDir::new().unwrap();
    let path = folder.path().join("notify");
    let manager = UnixDatagram::bind(&path).unwrap();
    manager.set_read_timeout(Some(AGES)).unwrap();
    let mut kvsev = Command::new(KVSEV);
    kvsev.env("NOTIFY_SOCKET", path);
    let daemon = Process::spawn_with(kvsev, folder.path(), &SIMULATED);
    let mut notice = [0; 64];
    let len = manager.recv(&mut notice).unwrap();
    assert_eq!(&notice[..len], b"READY=1");
    daemon.root();
}

#[test]
fn a_reload_of_either_unit_sends_sighup() {
    for unit in [SERVER, DAEMON] {
        assert_eq!(words(unit, "ExecReload"), ["/bin/kill", "-HUP", "$MAINPID"]);
    }
}

#[test]
fn the_servers_user_can_open_the_socket_and_none_of_the_daemons_secrets() {
    let flags = words(DAEMON, "Environment");
    let mode = flags
        .windows(2)
        .find(|it| it[0] == "--socket-mode")
        .unwrap();
    let folder = TempDir::new().unwrap();
    let _daemon = Process::spawn(folder.path(), &[mode, &SIMULATED].concat());
    let socket = fs::metadata(folder.path().join("host.sock")).unwrap();
    assert_eq!(socket.permissions().mode() & 0o777, 0o660);

    let groups = words(SERVER, "SupplementaryGroups");
    assert!(groups.contains(&words(DAEMON, "Group")[0]));
    // The daemon's own group may read its TLS key.
    assert!(words(DAEMON, "SupplementaryGroups").contains(&"kvsev-host"));
    assert!(!groups.contains(&"kvsev-host"));
}

#[test]
fn the_server_gets_its_devices_and_its_key() {
    for (device, mode) in [
        ("/dev/kvm", "rw"),
        ("/dev/sev", "r"),
        ("/dev/sev-guest", "rw"),
        ("/dev/tpmrm0", "rw"),
    ] {
        assert!(
            words(SERVER, "DeviceAllow")
                .windows(2)
                .any(|it| it == [device, mode])
        );
    }
    for step in ["ExecStartPre", "ExecStopPost"] {
        assert!(words(SERVER, step).contains(&"chown"));
    }
    assert_eq!(
        words(SERVER, "ReadWritePaths"),
        ["-/sys/kernel/config/tsm/report"]
    );
    assert_eq!(
        words(SERVER, "LoadCredential"),
        ["owner.key:/etc/kvsev/owner.key"]
    );
}

#[test]
fn the_daemon_reads_the_chips_certificate_though_the_server_hides_its_folder() {
    let (_, inside) = words(DAEMON, "BindReadOnlyPaths")[0]
        .split_once("/var/lib/kvsev/vcek:")
        .unwrap();
    assert!(words(DAEMON, "Environment").contains(&&*format!("KVSEV_VCEK_DIR={inside}")));
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_finds_no_fault_in_either_unit() {
    let folder = TempDir::new().unwrap();
    let mut verify = Command::new("systemd-analyze");
    verify.arg("verify");
    for (name, unit) in [("kvsev.service", SERVER), ("kvsev-host.service", DAEMON)] {
        let path = folder.path().join(name);
        fs::write(&path, unit.replace("/usr/local/bin/kvsev", KVSEV)).unwrap();
        verify.arg(path);
    }
    let output = verify.output().unwrap();
    // A setting that it ignores is only a warning, and it also warns of the machine's own units.
    let text = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !text.contains("kvsev"), "{text}");
}
