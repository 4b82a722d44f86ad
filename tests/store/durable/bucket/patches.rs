//! Records that keep the start of a key's old value, as objects.

use super::{Cloud, assert_holds, pairs};
use crate::durable::patches::item;

#[test]
fn a_reader_and_a_standby_follow_patches() {
    let cloud = Cloud::new();
    let store = cloud.begin();
    store.insert("item", item(100_000, 0)).unwrap();
    let mut standby = cloud.another_machine().builder().standby().unwrap();
    (1..=10).for_each(|n| store.insert("item", item(100_000, n)).unwrap());
    let size: usize = cloud.bucket.objects.lock().values().map(Vec::len).sum();
    assert!(size < 150_000, "{size}");
    let expected = pairs(&store);
    assert!(cloud.stored() == expected);
    store.close().unwrap();
    assert_holds(&standby.wait().unwrap(), &expected);
}
