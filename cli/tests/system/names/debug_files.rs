use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc;
use std::{fs, thread};

use super::{HERE, at_line, build, sites, tracer};
use crate::support::{Case, HMTT, Need, cases, source, succeeds};

pub fn cases() -> Vec<Case> {
    let has_folder = || (!Path::new("/usr/lib/debug").is_dir()).then(|| "needs libc6-dbg".into());
    cases![
        debug_information_is_found_where_gdb_finds_it:
            [Need::Root, Need::Program("dwz"), Need::Program("xz"), Need::Custom(has_folder)],
        debuginfod_is_asked_once_and_only_believed_with_the_right_build_id: [Need::Root],
    ]
}

fn debug_information_is_found_where_gdb_finds_it(folder: &Path) {
    let file = |name: &str| source(&format!("{HERE}/{name}"));
    succeeds(Command::new("sh").args([file("debug.sh"), file("site.c")]).current_dir(folder));
    let with_lines = "g zlib zlib_gnu zstd beside dot_debug by_path by_id dwo dwp dwz sup";
    let (with_functions, bare) = ("mini overlaid", "stale fifo secret");
    let script = "mount --bind system /usr/lib/debug; exec \"$0\" record -o capture -- sh -ec \
                  'size=77000; for program in $0; do ./$program $((size += 1)); done' \"$1\"";
    let mut record = Command::new("unshare");
    record.args(["-m", "sh", "-ec", script, HMTT, &[with_lines, with_functions, bare].join(" ")]);
    succeeds(record.current_dir(folder).env_remove("DEBUGINFOD_URLS"));

    let without_offset = |site: &String| site.split("+0x").next().unwrap().to_owned();
    let mut expected = Vec::from_iter(with_lines.split(' ').map(at_line));
    expected.extend(with_functions.split(' ').map(|name| format!("{name} ({name}")));
    expected.extend(bare.split(' ').map(String::from));
    assert_eq!(Vec::from_iter(sites(folder).iter().map(without_offset)), expected);
}

/// Answers the request for `path` with `body`, and any other with 404. Tells when it does the first.
fn serve(path: String, body: Vec<u8>, hits: mpsc::Sender<()>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let request = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let is_hit = request[0].split(' ').nth(1) == Some(&path);
            let (status, body) = if is_hit { (200, &body[..]) } else { (404, &[][..]) };
            is_hit.then(|| hits.send(()));
            let head = format!(
                "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                body.len()
            );
            client.write_all(&[head.as_bytes(), body].concat()).ok();
        }
    });
    url
}

fn debuginfod_is_asked_once_and_only_believed_with_the_right_build_id(folder: &Path) {
    const ID: &str = "0123456789abcdef0123456789abcdef01234567";
    build(folder, "app", "served", &[&format!("-Wl,--build-id=0x{ID}")]);
    build(folder, "other", "other", &[]);
    let (hit, hits) = mpsc::channel();
    let [wrong, right] = ["other", "app"].map(|file| {
        let body = fs::read(folder.join(file)).unwrap();
        serve(format!("/buildid/{ID}/debuginfo"), body, hit.clone())
    });
    succeeds(Command::new("strip").arg(folder.join("app")));
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = format!("http://{}", silent.local_addr().unwrap());

    let record = |urls: &str, timeout: &str| {
        let mut record = tracer(folder, "record");
        record.envs([
            ("DEBUGINFOD_URLS", urls),
            ("DEBUGINFOD_TIMEOUT", timeout),
            ("NO_PROXY", "*"),
        ]);
        record.env("DEBUGINFOD_CACHE_PATH", folder.join("cache"));
        let output = record.args(["--", "./app", "77001"]).output().unwrap();
        assert!(output.status.success());
        (sites(folder).remove(0), String::from_utf8(output.stderr).unwrap())
    };
    let (site, warnings) = record(&silent, "1");
    assert!(site.starts_with("app+0x") && warnings.contains(&silent), "{site}: {warnings}");
    for asked in [2, 0] {
        assert_eq!(record(&format!("{wrong}  {right}/"), "300").0, at_line("served"));
        assert_eq!(hits.try_iter().count(), asked);
    }
    assert!(folder.join("cache").join(ID).join("debuginfo").is_file());
}
