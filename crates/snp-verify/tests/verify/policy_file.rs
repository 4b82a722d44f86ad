//! Policies in TOML.

use std::time::Duration;

use snp_verify::{
    FirmwareVersion, Floor, GuestPolicy, PlatformInfo, Policy, Product, SigningKey, Tcb,
};

use crate::bulletins::waiving;

#[track_caller]
fn assert_reads_as(file: impl AsRef<[u8]>, expected: &Policy) {
    assert_eq!(
        format!("{:#?}", Policy::from_toml(file).unwrap()),
        format!("{expected:#?}")
    );
}

#[test]
fn every_key_reaches_the_builder() {
    let hex = |byte: u8, len| hex::encode(vec![byte; len]);
    let fields = [
        ("host_data", 2, 32),
        ("report_data", 3, 64),
        ("family_id", 4, 16),
        ("image_id", 5, 16),
        ("report_id", 6, 32),
        ("report_id_ma", 7, 32),
    ];
    let lists = [
        ("measurements", 1, 48),
        ("chip_ids", 8, 64),
        ("id_keys", 9, 48),
        ("author_keys", 10, 48),
    ];
    let mut file = String::new();
    file.extend(fields.map(|(key, byte, len)| format!("{key} = '{}'\n", hex(byte, len))));
    file.extend(lists.map(|(key, byte, len)| format!("{key} = ['{}']\n", hex(byte, len))));
    file += &format!(
        r#"
        profile = "baseline"
        cloud_providers = ["CN=cloud"]
        products = ["Genoa", "turin"]
        signing_key = "vlek"
        vmpl = 2
        min_abi = "1.51"
        min_guest_svn = 4
        require_committed = true
        require_crl = true
        clock_skew_seconds = 5
        guest_policy = {{ require = ["single_socket"], forbid = ["SMT"] }}
        platform_info = {{ require = ["ECC_EN", "bit 9"], forbid = ["SMT_EN"] }}
        pcrs = {{ 4 = "{}" }}
        [[floor]]
        product = "Turin"
        model = 2
        stepping = 1
        tcb = {{ fmc = 1, bootloader = 2, tee = 3, snp = 4, microcode = 0x51 }}
        launch_tcb = {{ snp = 3 }}
        firmware = "1.55.61"
        mitigations = 0b101
        [[table_entry]]
        guid = "0b0b0b0b-0b0b-0b0b-0b0b-0b0b0b0b0b0b"
        sha256 = "{}"
        [danger]
        test_roots = ["{}"]
        allow_guest_policy = ["DEBUG", "bit 26"]
        allow_newer_versions = true
        waive = ["amd-sb-3020"]
        "#,
        hex(14, 32),
        hex(12, 32),
        hex(13, 32),
    );
    let floor = Floor::new(Product::Turin)
        .model(2)
        .stepping(1)
        .tcb(
            Tcb::new()
                .with_fmc(1)
                .with_bootloader(2)
                .with_tee(3)
                .with_snp(4)
                .with_microcode(0x51),
        )
        .launch_tcb(Tcb::new().with_snp(3))
        .firmware(FirmwareVersion::new(1, 55, 61))
        .mitigations(5);
    let built = waiving(Policy::baseline(), 3020)
        .pcr(4, [14; 32])
        .allow_measurement([1; 48])
        .host_data([2; 32])
        .report_data([3; 64])
        .family_id([4; 16])
        .image_id([5; 16])
        .report_id([6; 32])
        .report_id_ma([7; 32])
        .allow_chip_id([8; 64])
        .allow_id_key([9; 48])
        .allow_author_key([10; 48])
        .allow_cloud_provider("CN=cloud")
        .only_products(&[Product::Genoa, Product::Turin])
        .signing_key(SigningKey::Vlek)
        .vmpl(2)
        .min_abi(1, 51)
        .min_guest_svn(4)
        .require_committed()
        .require_crl()
        .clock_skew(Duration::from_secs(5))
        .require_guest_policy(GuestPolicy::SINGLE_SOCKET)
        .forbid_guest_policy(GuestPolicy::SMT)
        .require_platform_info(PlatformInfo::ECC_EN | PlatformInfo::from_bits(1 << 9))
        .forbid_platform_info(PlatformInfo::SMT_EN)
        .floor(floor)
        .table_entry([11; 16], [12; 32]);
    let built = built
        .danger()
        .trust_test_root_sha256([13; 32])
        .danger()
        .allow_newer_versions();
    assert_reads_as(
        file,
        &built
            .danger()
            .allow_guest_policy(GuestPolicy::DEBUG | GuestPolicy::from_bits(1 << 26)),
    );
}

#[test]
fn the_profile_defaults_to_standard() {
    assert_reads_as("min_guest_svn = 1", &Policy::standard().min_guest_svn(1));
}

#[test]
fn a_file_from_windows_reads_the_same() {
    let file = format!(
        "\u{feff}# café\r\nprofile = \" Strict \"  \r\nfamily_id = \"0x{}\"\r\n",
        "AB ".repeat(16)
    );
    let expected = Policy::strict().family_id([0xab; 16]);
    assert_reads_as(&file, &expected);
    assert_reads_as(
        Vec::from_iter(file.encode_utf16().flat_map(u16::to_le_bytes)),
        &expected,
    );
}

#[test]
fn a_mistake_is_named() {
    let deep = format!("vmpl = {}", "[".repeat(100_000));
    for (file, cause) in [
        (
            "vmpl = 0\nmeasurment = []",
            "line 2: unknown field `measurment`",
        ),
        (
            "[guest_policy]\ndebug = false",
            "line 2: unknown field `debug`",
        ),
        ("[danger]\ntest_root = []", "unknown field `test_root`"),
        (
            "[[floor]]\nproduct = 'Milan'\nsnp = 3",
            "line 3: unknown field `snp`",
        ),
        (
            "[[floor]]\nproduct = 'Milan'\ntcb.ucode = 3",
            "unknown field `ucode`",
        ),
        ("[[floor]]\nproduct = 'Milan'\ntcb.snp = 256", "line 3"),
        (
            "[[floor]]\nproduct = 'Milan'\ntcb.fmc = 1",
            "Milan does not have",
        ),
        ("[[floor]]\nproduct = 'Siena'", "count as Genoa"),
        ("\n\nmeasurements = []", "line 3: the list is empty"),
        ("measurements = ['abcd']", "expected 96 hex digits, found 4"),
        ("host_data = 'zz'", "found \"z\""),
        ("profile = 'lax'", "baseline, standard or strict"),
        (
            "profile = 'strict'\nrequire_committed = false",
            "cannot relax",
        ),
        ("platform_info.forbid = ['SMT']", "SMT_EN"),
        ("platform_info.forbid = ['bit 64']", "expected one of"),
        ("danger.waive = ['AMD-SB-302']", "the table has AMD-SB-3015"),
        ("[pcrs]", "table of PCRs is empty"),
        ("pcrs.24 = ''", "from 0 to 23"),
        ("vmpl = 4", "from 0 to 3"),
        ("min_abi = '1'", "major.minor"),
        ("\"\\u001b[2J\" = 1", "\\u{1b}[2J"),
        ("# nothing\n", "it is empty"),
        (&deep, "line 1"),
    ] {
        let message = Policy::from_toml(file).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn the_manuals_example_is_a_policy() {
    let manual = include_str!("../../src/policy/file.md");
    let example = manual
        .split("```toml\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    assert!(Policy::from_toml(example).unwrap().names_measurement());
}
