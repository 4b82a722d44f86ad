//! The primary's seat.

use kvsev::Bid::{Keep, Leave, Look, Seize};
use kvsev::Occupant::{Another, Caller, Nobody};
use kvsev::Witness;

use crate::cluster::{Cluster, eventually};
use crate::failover::status;
use crate::{builder, record};

#[test]
#[ignore = "needs etcd"]
fn etcds_seat_has_one_occupant_and_falls_vacant_unless_it_is_renewed() {
    let cluster = Cluster::start(1, &[]);
    let witness = |name| builder(&cluster.address(name)).build().unwrap();
    let mut seats = ["a", "a", "b"].map(|name| witness(name).seat().unwrap());
    let mut bid = |who: usize, bid| seats[who].bid(bid).unwrap();
    let steps = [
        (0, Look, Nobody),
        (0, Keep, Caller),
        (1, Keep, Another),
        (2, Keep, Caller),
        (1, Leave, Another),
        (1, Seize, Caller),
        (0, Keep, Another),
        (0, Leave, Another),
        (1, Leave, Nobody),
        (0, Keep, Caller),
    ];
    for (step, (who, asked, occupant)) in steps.into_iter().enumerate() {
        assert_eq!(bid(who, asked), occupant, "step {step}");
    }

    // The other store's is not renewed meanwhile, and is younger.
    let revision = || status(cluster.ports[0])["header"]["revision"].clone();
    bid(2, Seize);
    let before = revision();
    assert_eq!([bid(0, Keep), bid(1, Keep)], [Caller, Another]);
    assert!(before.is_string() && revision() == before);
    eventually(|| {
        assert_eq!([bid(1, Look), bid(0, Keep)], [Another, Caller]);
        (bid(2, Look) == Nobody).then_some(()).ok_or("it is taken")
    });
    assert_eq!(bid(2, Keep), Caller);

    let swapped = witness("a").swap(None, &record(1), [0; 16]);
    assert_eq!(swapped.unwrap().record, Some(record(1)));
}
