use hmtt_files::quantity::{address, duration, size};

#[test]
fn every_spelling_of_a_size_means_the_same() {
    for text in ["8M", "8m", "8MiB", " 8 MB ", "8192K", "0x800000", "0X80_0000", "8388608", "8.0M"]
    {
        assert_eq!(size(text), Ok(8 << 20), "{text}");
    }
}

#[test]
fn every_spelling_of_a_time_means_the_same() {
    for text in ["1.5s", "1.5", "1500 ms", "1500000µs", "1.5e9ns", "0.025min", "1.5S"] {
        assert_eq!(duration(text).unwrap().as_nanos(), 1_500_000_000, "{text}");
    }
}

#[test]
fn an_address_is_hexadecimal_only_when_it_says_so() {
    assert_eq!(address("0X1F000"), Ok(0x1f000));
    assert_eq!(address("1000"), Ok(1000));
    assert!(address("1f000").is_err());
}

#[test]
fn nonsense_and_overflow_are_refused() {
    for text in ["", "M", "-1", "8X", "nan", "inf", "99999999999T", "1e30"] {
        assert!(size(text).is_err() && duration(text).is_err(), "{text}");
    }
    assert!(size("1,5M").unwrap_err().to_string().contains("comma"));
}
