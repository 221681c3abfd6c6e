//! Job files from a grammar. `@X` stands for any of the forms of `X`.

use proptest::prelude::*;

/// The first forms of each end without going deeper, so that a file always comes to an end.
#[rustfmt::skip]
const FORMS: &[(char, &[&str])] = &[
    // Numbers.
    ('N', &["1", "0", "2", "-1", "7", "64", "1000", "0.1", "1e-320", "1e308", "4294967296",
        "9223372036854775807", "-9223372036854775808", "99999999999999999999", "var.n",
        "(@N + @N)", "@N - @N", "@N * @N", "@N / @N", "@N % @N", "-@N", "abs(@N)", "ceil(@N)",
        "floor(@N)", "log(@N, @N)", "pow(@N, @N)", "max(@N, @N)", "min(@L...)", "signum(@N)",
        "parseint(@S, @N)", "length(@L)", "strlen(@S)", "(@B ? @N : @A)"]),
    // Strings.
    ('S', &["\"a\"", "\"\"", "\"ä\u{301}😀 b\\n\"", "\"10\"", "\"a,b\\n1,2\"", "\"(a|b)*\\\\d$1\"",
        "\"${attr.a}\"", "\"$${x}%%{y}\"", "\"../*/{a,b}\"", "\"a.txt\"", "local.s", "meta[\"k\"].v",
        "\"${@A}\"", "\"x${~ @S ~} ${@N}\"", "\"%{ if @B }a%{ else ~} b%{ endif }\"",
        "\"%{ for k, x in @C }${k}${x}%{ endfor }\"", "(<<EOF\n a ${@S}\nEOFX\nEOF\n)",
        "(<<-E\n\t ${@N}\n\u{2003}é\n  %{ if @B ~}\n b\n %{~ endif }\n  E\n)",
        "chomp(@S)", "indent(@N, @S)", "join(@S, @L)", "lower(@S)", "title(@S)", "strrev(@S)",
        "regex_replace(@S, @S, @S)", "replace(@S, @S, @S)", "substr(@S, @N, @N)", "trim(@S, @S)",
        "trimprefix(@S, @S)", "format(\"%@V|%@V\", @A, @A)", "format(\"%@V\", @N)", "jsonencode(@A)",
        "yamlencode(@A)", "urlencode(@S)", "base64decode(@S)", "base64encode(@S)", "sha1(@S)",
        "uuidv5(\"dns\", @S)", "rsadecrypt(@S, @S)", "basename(@S)", "dirname(@S)", "file(@S)",
        "cidrhost(@R, @N)", "cidrnetmask(@R)", "timeadd(@T, @D)",
        "formatdate(\"YYYY-MMM-D EEE 'at' HH:mm aa ZZZ\", @T)", "formatdate(@S, @T)"]),
    ('V', &["v", "s", "d", "q", "#v", "+05d", "-9.2s", "#x", "08.3f", "e", ".0g", "G", "t", "[2]v", "04q"]),
    ('R', &["\"10.0.0.0/8\"", "\"0.0.0.0/0\"", "\"::/0\"", "\"fd00::1/128\"", "cidrsubnet(@R, @N, @N)"]),
    ('T', &["\"2020-02-29T23:59:60Z\"", "\"9999-12-30T01:00:00+23:59\"", "\"0000-01-01T00:00:00-01:00\"",
        "timeadd(@T, @D)"]),
    ('D', &["\"10s\"", "\"1h\"", "\"0\"", "\"-1.5m\"", "\"2562047h\"", "\"${@N}h\"", "@N"]),
    ('B', &["true", "false", "\"true\"", "!@B", "@A == @A", "@N < @N", "(@B && @B || @B)",
        "can(@A)", "contains(@L, @A)", "fileexists(@S)"]),
    // Lists.
    ('L', &["[]", "[1, \"b\"]", "var.l", "[@A]", "[@S, @S]", "[\n@N, # c\n@N,\n]", "[@L, @L]", "[@M, @M]",
        "[for x in @C : [x, @A] if @B]", "@L[*].a", "@A.*.a", "range(@N)", "range(@N, @N, @N)",
        "chunklist(@L, @N)", "coalescelist(@L, @L)", "compact(@L)", "concat(@L, @L)", "distinct(@L)",
        "flatten(@L)", "keys(@M)", "values(@M)", "reverse(@L)", "setunion(@L, @L)",
        "setintersection(@L, @L)", "setproduct(@L, @L)", "slice(@L, @N, @N)", "sort(@L)",
        "split(@S, @S)", "formatlist(\"%@V%@V\", @L, @A)", "csvdecode(@S)", "fileset(@S, @S)",
        "cidrsubnets(@R, @N, @N)"]),
    // Maps.
    ('M', &["{}", "{ a = 1, \"b\" : \"c\" }", "{ a = @A }", "{\na = @A\n(@S) = @A\na = 2\n}",
        "{ for k, x in @C : \"${k}\" => @A }", "{ for x in @C : @S => x... }", "merge(@M, @M)",
        "zipmap(@L, @L)"]),
    ('C', &["var.l", "@L", "@M"]),
    // Types.
    ('Y', &["string", "number", "bool", "any", "list(@Y)", "set(@Y)", "map(@Y)", "tuple([@Y, @Y])",
        "object({ a = @Y })"]),
    // Anything.
    ('A', &["null", "@N", "@S", "@B", "@L", "@M", "@L[@N]", "@M[@S]", "@M.a", "(@L).0", "try(@A, @A)",
        "try(@A, 1)", "convert(@A, @Y)", "coalesce(@A, @A)", "element(@L, @N)", "lookup(@M, @S, @A)",
        "(@B ? @A : @A)", "jsondecode(jsonencode(@A))", "yamldecode(yamlencode(@A))", "yamldecode(@S)",
        "yamldecode(\"a: &x [1, {b: ~}]\\nc: *x\\n<<: {d: 0x1f}\")"]),
    // What a task holds.
    ('t', &["", "env { A = @S }", "meta = @M", "resources {\ncpu = @N\nmemory = @N\n}", "kill_timeout = @D",
        "template {\ndata = @S\ndestination = @S\n}", "artifact {\nsource = @S\nmode = \"file\"\n}",
        "restart {\nattempts = @N\ndelay = @D\n}", "identity {\naud = @L\nttl = @D\n}", "vault {}",
        "logs { max_files = @N }", "scaling \"cpu\" {}", "lifecycle { hook = \"poststop\" }", "@s", "@t\n@t"]),
    // What a group holds.
    ('g', &["", "count = @N", "network {\nport \"p\" { static = @N }\nport \"q\" { to = @N }\n}",
        "update {\ncanary = @N\nmin_healthy_time = @D\n}", "reschedule { delay = @D }", "vault {}",
        "spread {\nattribute = @S\ntarget \"a\" { percent = @N }\n}", "volume \"v\" { source = @S }",
        "constraint { distinct_property = @S }", "affinity {\nattribute = @S\nversion = @S\n}",
        "scaling {\nmax = @N\npolicy { a \"b\" { c = @A } }\n}", "disconnect { lost_after = @D }", "@s",
        "dynamic \"task\" {\nfor_each = @C\nlabels = [\"d${task.key}\"]\ncontent {\ndriver = \"exec\"\n@t\n}\n}",
        "@g\n@g"]),
    ('s', &["service {}", "service {\nname = @S\ntags = @L\n}", "service {\nconnect {\nsidecar_service {}\n}\n}",
        "service {\ncheck {\ntype = \"http\"\npath = @S\ninterval = @D\ntimeout = \"1s\"\nheader { A = @L }\n}\n}"]),
    // What a job holds.
    ('j', &["", "", "", "type = \"system\"", "priority = @N", "datacenters = @L", "meta { a = @A }",
        "type = \"batch\"\nperiodic { crons = @L }", "update { max_parallel = @N }",
        "multiregion {\nregion \"a\" { count = @N }\n}", "secret \"s\" { path = @S }"]),
    // A file.
    ('f', &["@h\njob \"j\" {\ntask \"t\" {\ndriver = \"exec\"\nconfig {\nv = @A\nw = try(@A, 0)\n}\n}\n}\n",
        "@h\njob \"j\" {\n@j\ngroup \"g\" {\n@g\ntask \"t\" {\ndriver = \"exec\"\n@t\n}\n}\n}\n"]),
    ('h', &["variables {\nn = 3\nl = [\"x\", \"y\"]\n}\nlocals { s = \"s\" }",
        "variables { n = 3 }\nvariable \"l\" {\ntype = set(string)\ndefault = [1]\n}\nlocals { s = @S }"]),
];

fn expand(form: &str, choices: &mut impl Iterator<Item = u16>, file: &mut String) {
    let mut rest = form.chars();
    while let Some(next) = rest.next() {
        if next == '@' {
            let symbol = rest.next();
            let (_, forms) = FORMS.iter().find(|(name, _)| Some(*name) == symbol).unwrap();
            expand(forms[usize::from(choices.next().unwrap_or(0)) % forms.len()], choices, file);
        } else {
            file.push(next);
        }
    }
}

pub(crate) fn files() -> impl Strategy<Value = String> {
    proptest::collection::vec(any::<u16>(), 3..40).prop_map(|choices| {
        let mut file = String::new();
        expand("@f", &mut choices.into_iter(), &mut file);
        file
    })
}
