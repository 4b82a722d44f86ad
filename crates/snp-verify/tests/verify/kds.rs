//! The key-server client, against a mock on the loopback interface.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use rcgen::date_time_ymd;
use snp_verify::Policy;
use snp_verify::kds::{FetchError, KeyServer};

use crate::scene::{ROOT_KEY, STRANGER_KEY, Scene, Signed, new_year};

struct Mock {
    url: String,
    paths: Receiver<String>,
}

impl Mock {
    /// Gives each answer once, in order, and then answers 418 for good.
    fn answering(answers: &[(&'static str, &[u8])]) -> Self {
        let mut answers =
            Vec::from_iter(answers.iter().map(|(head, body)| (*head, body.to_vec()))).into_iter();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let (log, paths) = mpsc::channel();
        thread::spawn(move || {
            for mut stream in listener.incoming().map(Result::unwrap) {
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let request = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
                log.send(request[0].split(' ').nth(1).unwrap().to_owned())
                    .unwrap();
                let (head, body) = answers.next().unwrap_or(("418 Unexpected", Vec::new()));
                let head = format!(
                    "HTTP/1.1 {head}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                    body.len()
                );
                // The client hangs up on an answer that is too long.
                let _ = stream.write_all(&[head.as_bytes(), &body].concat());
            }
        });
        Self { url, paths }
    }

    fn client(&self) -> KeyServer {
        KeyServer::new(&self.url).with_patience(Duration::from_secs(20))
    }

    /// A client that caches what is signed under the root of `signed`.
    fn caching(&self, folder: &Path, signed: &Signed) -> KeyServer {
        let policy = Policy::standard().danger().trust_test_root(&signed.root);
        let client = self.client().with_cache(folder).unwrap();
        client.with_trust(&policy, [&signed.intermediate]).unwrap()
    }

    fn requests(&self) -> Vec<String> {
        self.paths.try_iter().collect()
    }
}

const OK: &str = "200 OK";
const LEVELS: &str = "blSPL=10&teeSPL=01&snpSPL=32&ucodeSPL=230";

#[test]
fn the_request_follows_the_product() {
    let (genoa, turin) = (Scene::new().sign(), Scene::with(Scene::turin).sign());
    let mock = Mock::answering(&[(OK, &genoa.leaf), (OK, &turin.leaf)]);
    assert_eq!(mock.client().vcek(&genoa.report).unwrap(), genoa.leaf);
    assert_eq!(mock.client().vcek(&turin.report).unwrap(), turin.leaf);
    let expected = [
        format!("/vcek/v1/Genoa/{}?{LEVELS}", "07".repeat(64)),
        format!("/vcek/v1/Turin/0707070707070707?fmcSPL=03&{LEVELS}"),
    ];
    assert_eq!(mock.requests(), expected);
}

#[test]
fn a_version_2_report_is_tried_under_each_product() {
    let signed = Scene::with(|s| s.version(2)).sign();
    let another_key = Scene::with(|s| s.leaf_key = &STRANGER_KEY).sign().leaf;
    for milan in [("404 Not Found", &[][..]), (OK, &another_key)] {
        let mock = Mock::answering(&[milan, (OK, &signed.leaf)]);
        assert_eq!(mock.client().vcek(&signed.report).unwrap(), signed.leaf);
        assert!(
            mock.requests()
                .iter()
                .map(|path| &path[9..14])
                .eq(["Milan", "Genoa"])
        );
    }
}

#[test]
fn nothing_is_sent_for_a_vlek_or_a_masked_chip() {
    let mock = Mock::answering(&[]);
    for scene in [
        Scene::with(|s| s.report.key_info.set(4)),
        Scene::with(|s| s.report.chip_id = [0; 64]),
    ] {
        assert!(matches!(
            mock.client().vcek(&scene.report),
            Err(FetchError::CannotAsk(_))
        ));
    }
    assert!(mock.requests().is_empty());
}

#[test]
fn it_waits_as_long_as_a_429_asks() {
    let signed = Scene::new().sign();
    let mock = Mock::answering(&[("429 Slow\r\nRetry-After: 1", b""), (OK, &signed.leaf)]);
    let start = Instant::now();
    assert_eq!(mock.client().vcek(&signed.report).unwrap(), signed.leaf);
    assert!(start.elapsed() >= Duration::from_secs(1));
}

#[test]
fn it_gives_up_on_a_wait_beyond_its_patience() {
    for head in [
        "429 Slow\r\nRetry-After: 18446744073709551615",
        "429 Slow\r\nRetry-After: Wed, 01 Jan 2200 00:00:00 GMT",
    ] {
        let mock = Mock::answering(&[(head, b"")]);
        assert!(matches!(
            mock.client().vcek(&Scene::new().report),
            Err(FetchError::RateLimited { .. })
        ));
        assert_eq!(mock.requests().len(), 1);
    }
}

#[test]
fn retries_are_bounded_and_only_for_passing_faults() {
    let busy = ("429 Slow\r\nRetry-After: 0", &[][..]);
    let mock = Mock::answering(&[("503 Down", b""), busy, busy, busy, busy]);
    assert!(matches!(
        mock.client().vcek(&Scene::new().report),
        Err(FetchError::RateLimited { .. })
    ));
    assert_eq!(mock.requests().len(), 4);

    for head in ["404 Not Found", "302 Found\r\nLocation: /elsewhere"] {
        let mock = Mock::answering(&[(head, b"")]);
        assert!(matches!(
            mock.client().vcek(&Scene::new().report),
            Err(FetchError::Status { .. })
        ));
        assert_eq!(mock.requests().len(), 1);
    }
}

#[test]
fn a_silent_server_does_not_hang_it() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = KeyServer::new(&format!("http://{}", silent.local_addr().unwrap()));
    let client = client.with_patience(Duration::from_millis(200));
    let (done, result) = std::sync::mpsc::channel();
    std::thread::spawn(move || done.send(client.vcek(&Scene::new().report)));
    let result = result.recv_timeout(Duration::from_secs(60));
    assert!(matches!(result, Ok(Err(FetchError::Transport { .. }))));
}

#[test]
fn only_a_fitting_answer_is_cached_and_damage_is_a_miss() {
    let (signed, folder) = (Scene::new().sign(), tempfile::tempdir().unwrap());
    let another_tcb = Scene::with(|s| s.certify_level(3, 1)).sign().leaf;
    let bad: [&[u8]; 3] = [b"<html>", &another_tcb, &vec![0x30; 1 << 20]];
    let mock = Mock::answering(
        &[
            &bad.map(|body| (OK, body))[..],
            &[(OK, &signed.leaf[..]); 2],
        ]
        .concat(),
    );
    let fetch = || mock.caching(folder.path(), &signed).vcek(&signed.report);
    let cached = || {
        Vec::from_iter(
            fs::read_dir(folder.path())
                .unwrap()
                .map(|entry| entry.unwrap().path()),
        )
    };
    for _ in bad {
        assert!(matches!(fetch(), Err(FetchError::Answer { .. })));
    }
    assert!(cached().is_empty());

    assert_eq!([fetch().unwrap(), fetch().unwrap()], [&signed.leaf[..]; 2]);
    assert_eq!(mock.requests().len(), 4);

    fs::write(&cached()[0], &signed.leaf[..100]).unwrap();
    assert_eq!(fetch().unwrap(), signed.leaf);
    assert_eq!(mock.requests().len(), 1);
}

#[test]
fn an_expired_vcek_is_fetched_again() {
    let (signed, folder) = (Scene::new().sign(), tempfile::tempdir().unwrap());
    let expired = Scene::with(|s| s.leaf.not_after = date_time_ymd(2021, 1, 1))
        .sign()
        .leaf;
    let mock = Mock::answering(&[(OK, &expired), (OK, &signed.leaf)]);
    let client = mock.caching(folder.path(), &signed);
    assert_eq!(
        [(); 2].map(|()| client.vcek(&signed.report).unwrap()),
        [expired, signed.leaf]
    );
}

#[test]
fn a_crl_is_kept_for_a_day_and_never_past_its_next_update() {
    let (mut scene, folder) = (
        Scene::with(|s| s.vlek("cloud")),
        tempfile::tempdir().unwrap(),
    );
    for next_update in [2021, 2198, 2199] {
        scene.crl(&ROOT_KEY, (2020, next_update), &[]);
    }
    let mock = Mock::answering(&Vec::from_iter(scene.crls.iter().map(|crl| (OK, &crl[..]))));
    let signed = scene.sign();
    let (client, evidence) = (mock.caching(folder.path(), &signed), signed.evidence());
    let fetch = || client.crl(&evidence).unwrap().next_update();
    assert_eq!(
        [fetch(), fetch(), fetch()],
        [2021, 2198, 2198].map(new_year)
    );

    let cached = fs::read_dir(folder.path())
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    File::open(cached)
        .unwrap()
        .set_modified(SystemTime::now() - Duration::from_secs(25 * 3600))
        .unwrap();
    assert_eq!(fetch(), new_year(2199));
    assert_eq!(mock.requests(), ["/vlek/v1/Genoa/crl"; 3]);
}

/// Serves `forged` and then `genuine`, and then finds `forged` in the cache as an earlier release left it.
fn never_sticks(forged: &[u8], genuine: &[u8], is_genuine: impl Fn(&KeyServer) -> bool) {
    let (signed, folder) = (Scene::new().sign(), tempfile::tempdir().unwrap());
    let mock = Mock::answering(&[(OK, forged), (OK, genuine), (OK, genuine)]);
    let client = mock.caching(folder.path(), &signed);
    let cached = || fs::read_dir(folder.path()).unwrap().next();
    assert!(!is_genuine(&client) && cached().is_none());
    assert!(is_genuine(&client));
    fs::write(cached().unwrap().unwrap().path(), forged).unwrap();
    assert!(is_genuine(&client) && is_genuine(&client));
    assert_eq!(mock.requests().len(), 3);
}

#[test]
fn a_forged_answer_is_neither_cached_nor_taken_from_the_cache() {
    let signed = Scene::new().sign();
    let forged = Scene::with(|s| s.signs_leaf = &STRANGER_KEY).sign().leaf;
    never_sticks(&forged, &signed.leaf, |client| {
        client.vcek(&signed.report).unwrap() == signed.leaf
    });

    let mut scene = Scene::new();
    scene.crl(&STRANGER_KEY, (2020, 2198), &[]);
    scene.crl(&ROOT_KEY, (2020, 2199), &[]);
    never_sticks(&scene.crls[0], &scene.crls[1], |client| {
        client.crl(&signed.evidence()).unwrap().next_update() == new_year(2199)
    });
}
