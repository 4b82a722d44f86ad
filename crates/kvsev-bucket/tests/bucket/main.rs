//! A bucket in a directory, and one in an S3 that misbehaves. `tests/faults` has a real one.

mod mock;

use std::io::{ErrorKind, Read};
use std::time::Duration;

use kvsev::Bucket;
use kvsev_bucket::ConfigError;

use crate::mock::{Mock, Reply};

fn read(bucket: &dyn Bucket, name: &str) -> std::io::Result<String> {
    std::io::read_to_string(bucket.get(name)?)
}

fn page(keys: &[&str], next: Option<usize>) -> Reply {
    let entry = |key| {
        format!(
            "<Contents><Key>{key}</Key><Size>3</Size><LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
        )
    };
    let token = next.map(|n| format!("<NextContinuationToken>{n}</NextContinuationToken>"));
    let entries = String::from_iter(keys.iter().map(entry).chain(token));
    Reply::Whole(
        200,
        format!("<ListBucketResult>{entries}</ListBucketResult>"),
    )
}

#[test]
fn a_directory_keeps_each_object_as_it_was_first_written_also_inside_a_runtime() {
    let folder = tempfile::tempdir().unwrap();
    let place = folder.path().join("my data/é");
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    runtime.unwrap().block_on(async {
        let bucket = kvsev_bucket::open(&format!("file://{}", place.display())).unwrap();
        assert_eq!(read(&*bucket, "a").unwrap_err().kind(), ErrorKind::NotFound);
        assert!(bucket.list("").unwrap().is_empty() && !place.exists());

        // More than a task may do before it must yield.
        (0..300).for_each(|_| bucket.put("a", b"first", true).unwrap());
        bucket.put("b", b"", false).unwrap();
        let taken = bucket.put("a", b"second", false).unwrap_err();
        assert_eq!(taken.kind(), ErrorKind::AlreadyExists);
        assert_eq!(read(&*bucket, "a").unwrap(), "first");

        std::fs::create_dir(place.join("inner")).unwrap();
        std::fs::write(place.join("inner/c"), "another store's").unwrap();
        assert_eq!(bucket.list("a").unwrap(), [("b".into(), 0)]);
        bucket.delete(&["b".into(), "absent".into()]).unwrap();
        assert_eq!(bucket.list("").unwrap(), [("a".into(), 5)]);
    });
}

#[test]
fn a_put_is_conditional_and_outlasts_throttling() {
    let status = [503, 429, 500, 200, 412];
    let mock = Mock::start(move |n| Reply::Whole(status[n], String::new()));
    mock.bucket.put("a", b"one", false).unwrap();
    let taken = mock.bucket.put("a", b"two", false).unwrap_err();
    assert_eq!(taken.kind(), ErrorKind::AlreadyExists);
    let requests = mock.requests.lock().unwrap();
    let is_conditional =
        |it: &String| it.starts_with("put /shop/orders/a ") && it.contains("if-none-match: *");
    assert!(requests.len() == 5 && requests.iter().all(is_conditional));
}

#[test]
fn a_listing_has_every_page_and_nothing_from_another_prefix() {
    let mock = Mock::start(|n| match n {
        0 => page(&["orders/a", "orders/inner/x"], Some(1)),
        1 => page(&[], Some(2)),
        _ => page(&["orders-2/y", "orders/b"], None),
    });
    assert_eq!(
        mock.bucket.list("0").unwrap(),
        [("a".into(), 3), ("b".into(), 3)]
    );
    assert!(mock.requests.lock().unwrap()[0].contains("start-after=orders%2f0"));
}

#[test]
fn no_reply_makes_a_call_hang() {
    type Call = fn(&dyn Bucket) -> bool;
    let get: Call = |bucket| read(bucket, "a").is_ok();
    let put: Call = |bucket| bucket.put("a", b"", false).is_ok();
    let list: Call = |bucket| bucket.list("").is_ok();
    let start = |call: Call, script: fn(usize) -> Reply| {
        let (done, succeeded) = std::sync::mpsc::channel();
        std::thread::spawn(move || done.send(call(&*Mock::start(script).bucket)));
        succeeded
    };
    for succeeded in [
        start(get, |_| Reply::Silence),
        start(get, |_| Reply::Whole(503, "SlowDown".into())),
        start(get, |n| if n == 0 { Reply::Cut } else { Reply::Silence }),
        start(put, |_| Reply::Silence),
        start(list, |n| page(&[], Some(n))),
    ] {
        assert_eq!(succeeded.recv_timeout(Duration::from_secs(120)), Ok(false));
    }
}

#[test]
fn only_an_objects_bytes_may_go_on_without_end() {
    let bucket = |status| Mock::start(move |_| Reply::Endless(status)).bucket;
    for refusal in [
        bucket(200).list("").unwrap_err(),
        read(&*bucket(403), "a").unwrap_err(),
    ] {
        assert!(refusal.to_string().contains("length limit"), "{refusal}");
    }
    let bucket = bucket(200);
    bucket
        .get("a")
        .unwrap()
        .read_exact(&mut vec![0; 20 << 20])
        .unwrap();
}

#[test]
fn a_servers_words_stay_one_short_line_without_the_secret() {
    let body = format!("AccessDenied\n\x1b[2J{}", "x".repeat(10_000));
    let mock = Mock::start(move |_| Reply::Whole(403, body.clone()));
    let refusal = read(&*mock.bucket, "a").unwrap_err();
    let text = refusal.to_string();
    assert_eq!(refusal.kind(), ErrorKind::PermissionDenied);
    assert!(text.contains("AccessDenied") && text.len() <= 600, "{text}");
    assert!(!text.contains(char::is_control) && !text.contains("hunter2"));
}

#[test]
fn a_token_that_the_server_repeats_is_not_quoted() {
    let body = "<Error><Code>ExpiredToken</Code><Message>Late.</Message><Token-0>hunter2</Token-0></Error>";
    let mock = Mock::start(move |_| Reply::Whole(400, body.into()));
    let text = read(&*mock.bucket, "a").unwrap_err().to_string();
    assert!(
        text.contains("ExpiredToken") && !text.contains("hunter2"),
        "{text}"
    );
}

#[test]
fn a_reply_that_the_client_does_not_expect_is_an_error() {
    let body = "<DeleteResult><Error><Key>other</Key><Code>X</Code><Message>Y</Message></Error></DeleteResult>";
    let mock = Mock::start(move |_| Reply::Whole(200, body.into()));
    mock.bucket.delete(&["a".into()]).unwrap_err();
}

#[test]
fn settings_that_cannot_work_are_named_before_anything_is_sent() {
    let sound = || mock::settings("https://127.0.0.1:9");
    for (s3, cause) in [
        (mock::settings("http://127.0.0.1:9"), "AWS_ALLOW_HTTP"),
        (mock::settings("https://a:b@127.0.0.1:9"), "no credentials"),
        (mock::settings("127.0.0.1:9"), "https://"),
        (mock::settings("https://127.0.0.1:9\r"), "line end"),
        (sound().with_access_key_id("id\n"), "AWS_ACCESS_KEY_ID"),
        (
            sound().with_secret_access_key("hunter2\r"),
            "AWS_SECRET_ACCESS_KEY",
        ),
        (sound().with_token("token\n"), "AWS_SESSION_TOKEN"),
        (sound().with_region("eu west"), "AWS_REGION"),
    ] {
        let refusal = kvsev_bucket::open_with("s3://shop", s3).err().unwrap();
        assert!(
            matches!(&refusal, ConfigError::Settings(it) if it.contains(cause)),
            "{refusal}"
        );
    }
}
