//! What lost events leave of a rule.

use hmtt_annotate::synthetic::Synthetic;
use hmtt_protocol::VirtAddr;
use hmtt_protocol::event::{Lost, ProgramEvent};

use crate::{FRAME, KEY, PAGE, told};

#[test]
fn an_alert_is_in_doubt_only_if_the_free_of_its_memory_may_have_been_lost() {
    for memory in ["site = 'make_key'", "object = 'key'", "sensitive = 'key'"] {
        let mut machine = Synthetic::default();
        let (task, stack) = (machine.process(10, "vault"), machine.stack(&["make_key"]));
        machine.map(task, KEY, FRAME, PAGE);
        let make_key = |machine: &mut Synthetic, address| {
            let (vaddr, name) = (VirtAddr(address), machine.name("key"));
            machine.alloc(task, address, 64, stack);
            machine.name_range(task, address, 64, "key");
            machine.program(task, ProgramEvent::Sensitive { vaddr, size: 64, name });
        };
        make_key(&mut machine, KEY);
        make_key(&mut machine, KEY + 0x400);
        let lost = Lost { ranges: vec![(VirtAddr(KEY), 0x100)], ..Lost::default() };
        machine.program(task, ProgramEvent::Loss { count: 1, lost: Some(lost.into()) });
        make_key(&mut machine, KEY + 0x80);
        [0, 0x80, 0x400].into_iter().for_each(|offset| machine.read(FRAME + offset));
        assert_eq!(
            told(machine, &format!("[[rule]]\nname = 'it'\n{memory}\nread = 'nobody'")),
            ["0x100000?", "0x100080", "0x100400"].map(|at| format!("vault (10) read it at {at}")),
            "{memory}"
        );
    }
}
