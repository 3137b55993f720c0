//! The `hmtt` command, used as a user would use it. One module an area.

mod support;

macro_rules! areas {
    ($($area:ident,)*) => {
        $(mod $area;)*

        fn main() {
            support::run([$((stringify!($area), $area::cases())),*]);
        }
    };
}

areas! {
    analyses,
    exports,
    hooks,
    install,
    kernel_module,
    measurement,
    page,
    page_tables,
    program,
    receiver,
    reports,
    virtual_card,
    watch,
}
