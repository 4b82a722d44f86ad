//! The meta flags that Debian's memcached is too old to be compared on.

use kvsev::Acknowledge;

use crate::support::*;

/// Each step is a request and its reply, with `|` for a line end.
#[track_caller]
fn converse(fixture: &Fixture, steps: &[(&str, &str)]) {
    let mut client = fixture.connect();
    let lines = |text: &str| text.replace('|', "\r\n") + "\r\n";
    for (request, reply) in steps {
        assert_eq!(client.ask(&lines(request)), lines(reply), "{request}");
    }
}

#[test]
fn a_client_chooses_the_cas_id_of_whatever_it_changes() {
    let steps = [
        ("ms k 1 E70 c|1", "HD c70"),
        ("mg k E71 T90 c", "HD c70"),
        ("ms k 1 C69 E72|2", "EX"),
        ("ms k 1 C70 E72 c|2", "HD c72"),
        ("ma k E73 c v", "VA 1 c73|3"),
        ("md k I E74|mg k c", "HD|HD c74 X W"),
        ("mg new N90 E75 c", "HD c75 W"),
        (
            "ma n N90 E18446744073709551615 c",
            "HD c18446744073709551615",
        ),
        ("mg k Ex", "CLIENT_ERROR bad token in command line format"),
    ];
    converse(&start(), &steps);
    let early = start_with(|config| config.acknowledge = Acknowledge::Queued);
    converse(&early, &steps);
    converse(&early, &[("ms k 3 s|abc", "HD s3")]);
}

#[test]
fn without_cas_ids_none_is_chosen_and_none_matches() {
    let steps = [("ms k 1 E70 c|1", "HD c0"), ("mg k C0 v", "VA 1|1")];
    converse(&start_with(|config| config.cas = false), &steps);
}

#[test]
fn a_value_that_the_client_has_is_not_sent_again() {
    let steps = [
        ("ms k 2 E7|hi", "HD"),
        ("mg k C7 v s", "HD s2"),
        ("mg k C6 v c", "VA 2 c7|hi"),
        ("mg absent C7 v", "EN"),
    ];
    converse(&start(), &steps);
}

#[test]
fn an_append_can_create_its_item_and_tell_its_length() {
    let steps = [
        ("ms k 2 MA|ab", "NS"),
        ("ms k 2 MA N0 T-1 F5 s|ab", "HD s2"),
        ("ms k 3 MP N-1 F6 s|xyz", "HD s5"),
        ("mg k f t v", "VA 5 f5 t-1|xyzab"),
        ("ms k 1 s|x", "HD s1"),
        ("ms dead 1 MP N-1|x|mg dead", "HD|EN"),
    ];
    converse(&start(), &steps);
}

#[test]
fn a_delete_can_leave_an_empty_item() {
    let steps = [
        ("md k x", "NF"),
        ("ms k 2 E7 F1 T90|hi", "HD"),
        ("md k x C6", "EX"),
        ("md k x F2|mg k f t v C7", "HD|VA 0 f2 t-1|"),
        ("md k x I E8|mg k c s", "HD|HD c8 s0 X W"),
    ];
    converse(&start(), &steps);
}

#[test]
fn they_work_on_values_in_the_tier() {
    let (site, large) = (Site::new(), data(1));
    let append = format!("ms k 4096 MA N0 E7 s|{large}");
    let steps = [
        (&*append, "HD s4096"),
        (&append, "HD s8192"),
        ("mg k c v", &format!("VA 8192 c7|{large}{large}")),
        ("md k x I E8|mg k v", "HD|VA 0 X W|"),
    ];
    converse(&site.start(), &steps);
}

#[test]
fn malformed_lines_are_refused_in_the_words_of_the_same_release() {
    let steps = [
        (" ", "CLIENT_ERROR bad command line format"),
        ("cas k 0 0 4|quit", "CLIENT_ERROR bad command line format"),
        ("shutdown", "SERVER_ERROR: shutdown not enabled"),
    ];
    converse(&start(), &steps);
}
