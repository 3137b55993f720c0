fn main() {
    // A symbol that the C library lacks must fail this build, not every program that is traced.
    println!("cargo::rustc-link-arg=-Wl,-z,defs");
    println!("cargo::rustc-link-arg=-Wl,-z,initfirst");
}
