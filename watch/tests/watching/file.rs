use crate::load;

const PLAIN: &str = r#"
repeat_after = "0.5s"
[[rule]]
name = "rom"
physical = 0xf0000
size = 65536
read = ["kernel", "pid:7"]
write = []
[hammer]
activations = 50000
"#;

#[test]
fn other_spellings_mean_the_same() {
    let typed = "\u{feff}Repeat-After = '500 ms'\r\n\r\n[Rule]\r\nNAME = ' rom '\r\nphysical = '0XF_0000'\r\n\
                 size = '64 KiB'\r\nread = ['Kernel', 7]\r\nwrite = 'Nobody'\r\n[hammer]\r\nactivations = 5e4\r\n";
    assert_eq!(load(typed).unwrap(), load(PLAIN).unwrap());
}

#[test]
fn a_bad_file_names_the_line_and_the_cause() {
    let mistakes = [
        ("\"0.5s\"", "\"0,5s\"", "line 2: \"0,5s\" is not a time"),
        ("size =", "length =", "line 6: `length` is unknown here"),
        ("65536", "0", "line 6: the range is empty"),
        ("\"pid:7\"", "\"user:7\"", "line 7: \"user:7\" starts with none of"),
        ("\"pid:7\"", "\"owner\"", "line 7: physical memory has no owner"),
        ("[]", "[\"region:x\"]", "line 8: `write` cannot name region:x"),
        ("write = []", "", "line 3: physical memory, having no owner, needs `write`"),
        ("physical = 0xf0000", "", "line 3: a rule needs exactly one of"),
        ("\"rom\"", "rom", "line 4: "),
        ("50000", "\"50,000\"", "line 10: \"50,000\" is not a whole number"),
    ];
    for (right, wrong, expected) in mistakes {
        let message = load(&PLAIN.replace(right, wrong)).unwrap_err().to_string();
        assert!(message.contains(expected), "{wrong}: {message}");
    }
}

#[test]
fn a_mangled_file_is_read_or_refused() {
    let mut random = fastrand::Rng::with_seed(1);
    let refused = (0..500).filter(|_| {
        let mut text: Vec<char> = PLAIN.chars().collect();
        let at = random.usize(..text.len());
        text[at] = random.choice(['[', '"', '=', '\n', '9', 'é', '-', '{', '.']).unwrap();
        load(&String::from_iter(text)).is_err_and(|error| error.to_string().contains(", line "))
    });
    assert!(refused.count() > 250);
}
