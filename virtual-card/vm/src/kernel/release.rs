//! Picks among releases, such as `6.12.9+deb12-amd64`, by their series, such as `6.12` or `6`.

use std::path::Path;

use hmtt_sync_user::prerequisites::is_new_enough;

/// Long-term series that the hooks are tested on.
const PREFERRED: [&str; 3] = ["6.1", "6.12", "6.18"];

pub(super) fn as_series(choice: &Path) -> Option<&str> {
    choice.to_str().filter(|text| text.splitn(2, '.').all(|number| number.parse::<u8>().is_ok()))
}

/// `None` for a name that is no release, such as that of the metapackage `6.12-amd64`.
pub(super) fn series_of(release: &str) -> Option<&str> {
    let (end, _) = release.match_indices('.').nth(1)?;
    as_series(Path::new(&release[..end]))
}

pub(super) fn is_in(series: &str, release: &str) -> bool {
    release.strip_prefix(series).is_some_and(|rest| rest.starts_with('.'))
}

/// Orders releases from the oldest.
pub(super) fn numbers(release: &str) -> Vec<u64> {
    release.split(|c: char| !c.is_ascii_digit()).filter_map(|n| n.parse().ok()).collect()
}

/// Those that the hooks can run on, from the oldest.
pub(super) fn usable_series<'a>(releases: &[&'a str]) -> Vec<&'a str> {
    let all = releases.iter().filter_map(|release| series_of(release));
    let mut usable: Vec<&str> = all.filter(|series| is_new_enough(series)).collect();
    usable.sort_by_key(|series| numbers(series));
    usable.dedup();
    usable
}

/// The newest release of `wanted`. If no series is wanted, it is that of a preferred one, or else
/// of the oldest, which stays the same when a distribution adds newer ones.
pub(super) fn pick<'a>(releases: &[&'a str], wanted: Option<&str>) -> Option<&'a str> {
    let newest = |series: &str| {
        let all = releases.iter().copied().filter(|release| series_of(release).is_some());
        all.filter(|release| is_in(series, release)).max_by_key(|release| numbers(release))
    };
    match wanted {
        Some(series) => newest(series),
        None => PREFERRED.into_iter().chain(usable_series(releases)).find_map(newest),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_are_compared_by_number_within_a_series() {
        let releases =
            ["6.1.0-9-amd64", "6.1.0-59-amd64", "6.12.9+deb12-amd64", "6.12-amd64", ".tmpA1"];
        assert_eq!(pick(&releases, Some("6.1")), Some("6.1.0-59-amd64"));
        assert_eq!(pick(&releases, Some("6")), Some("6.12.9+deb12-amd64"));
        assert_eq!(pick(&releases, Some("6.6")), None);
    }

    #[test]
    fn a_tested_series_is_preferred_and_then_the_oldest_that_is_new_enough() {
        let releases = ["5.15.0-9", "6.11.0-2", "6.8.0-31", "6.8.0-100", "6.12.1", "6.1.0"];
        let picks = [1, 4, 5, 6].map(|count| pick(&releases[..count], None));
        assert_eq!(picks, [None, Some("6.8.0-100"), Some("6.12.1"), Some("6.1.0")]);
    }
}
