//! The `hmtt` command, used as a user would use it. One module an area.

mod analyses;
mod code;
mod command_tree;
mod exports;
mod files;
mod findings;
mod harness;
mod hooks;
mod install;
mod kernel_module;
mod languages;
mod machine;
mod measurement;
mod names;
mod page;
mod page_tables;
mod parts;
mod program;
mod receiver;
mod reports;
mod samples;
mod support;
mod virtual_card;
mod watch;

macro_rules! areas {
    ($($area:ident,)*) => {
        fn main() {
            harness::run([$((stringify!($area), $area::cases())),*]).exit();
        }
    };
}

areas! {
    analyses,
    code,
    command_tree,
    exports,
    files,
    findings,
    hooks,
    install,
    kernel_module,
    languages,
    machine,
    measurement,
    names,
    page,
    page_tables,
    parts,
    program,
    receiver,
    reports,
    virtual_card,
    watch,
}
