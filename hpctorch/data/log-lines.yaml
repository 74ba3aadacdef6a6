# The forms of a log's lines, whatever they are about. Patterns are written as the `lines` of failures.yaml.

# What launchers, container builds and CI systems put in front of each line.
prefixes:
  - "\uFEFF"  # a byte order mark
  - '\s*\d+: '
  - '\s*\[(?:rank|default)? ?\d+\]: ?'
  - '\s*\[\d+,\d+\]<std\w+>: ?'
  - '\s*\[\d+\] '
  - '(?!python|cc1|g?cc-|cmake|ld\d)[a-z][a-z-]*\d[\d.-]*: '  # pdsh, by the host's name
  - '#\d+ \d+\.\d+ '
  - '\d{4}-\d\d-\d\dT[\d:.]+Z '
  - '\(\w* ?pid=\d+[^)]*\) '
# The numbers in a prefix: torch's rank, and the task of srun or mpirun.
labels:
  - '\[rank ?(?P<rank>\d+)\]'
  - '^\s*(?P<task>\d+): '
  - '^\s*\[(?:\d+,)?(?P<task>\d+)\]'
# The frames of a traceback that are not in the user's own program.
library_files: ['/lib(?:64)?/python\d', '/(?:site|dist)-packages/', '/hpctorch_(?:job|mpi)/', '^<frozen ', '/bin/torchrun$']
# These are about a job or a step, though srun may label them with the number of a task.
whole_job: ['slurmstepd', '\*\*\* (?:job|step) ', 'oom.kill event', 'hpctorch: slurm has refused']

# These say what has happened in a job, whether or not they are errors too. The code knows each by its name.
notes:
  crash: ['hpctorch: rank (?P<rank>\d+) on (?P<node>\S+) failed at (?P<place>.+?:\d+): (?P<exception>.*)']
  srun_exit: ['srun: error: (?P<node>\S+): tasks? (?P<tasks>\d+(?:[,-]\d+)*): ']
  torchrun_exit: ['^\s*rank +: (?P<rank>\d+) \(local_rank: \d']
  round_ends: ['hpctorch: round \d+ of \d+ .*, so the job continues']
  no_next_round: ['hpctorch: slurm has refused to requeue the job']
  # No error or verdict before one of these counts.
  clean_slate: ['hpctorch: round \d+ of \d+ starts', 'hpctorch: the command has succeeded in round']

# An error that no rule knows. So is the last line of any traceback.
errors:
  - '(?:^\s*|: )(?:fatal |catastrophic )?error: (?!\S+: task \d|ld returned|[\d.]+%?(?:\s|,|$))'
  - '(?:^\s*|\] |: )[\w.]+(?<!_)error: '
  - '^\s*[\w.]*(?:exception: |assertionerror\s*$|notimplementederror\s*$|memoryerror\s*$)'
  - '(?:nvcc|ptxas|nvlink) error +: '
  - '\bfatal   : '
  - 'cmake error'
  - 'lmod has detected the following error'
  - '/bin/ld: (?!note|missing --end-group|.*(?:warning: |in function|implies executable stack))'
  - '^\s*keyboardinterrupt\s*$'
  - '\bld(?:\.\w+)?: cannot find '
  - 'critical libmamba'
  - 'error trying to exec'
  - '^\s*what\(\): '
  - 'assertion .* failed'
  - 'hpctorch: rank \d+ on \S+ failed at '
# A job script carries on after one of these, so any other error counts before it.
complaints:
  - 'sh: \d+: \S+: not found'
  - 'command not found'
  - ': line \d+: .*: (?:no such file or directory|permission denied)'
  - '^\s*slurmstepd\S*: error: '

# These only report that something else has failed. They count when the log has nothing better.
summaries:
  - 'error: (?:subprocess-exited|failed to build|metadata-generation|legacy-install|could not build wheels)'
  - 'error: could not find a version'
  - 'error: (?:linker )?command .*(?:failed|errored out)'
  - 'calledprocesserror: .*(?:ninja|cmake|make|pip)'
  - 'error: error (?:compiling objects|building extension)'
  - '(?:childfailederror|processraisedexception):'
  - 'processexitedexception: '
  - 'failed \(exitcode: '
  - 'error: \*\*\* (?:step|job) .* cancelled at'
  - 'srun: error: .*(?:exited with exit code|terminated|aborted|killed)'
  - 'srun: job step aborted'  # it can arrive in the middle of the traceback of the rank that aborted
  - 'terminate called '
  - 'mpi_abort was invoked'
  - 'detected that one or more processes exited'
  - 'exits with return code'
  - 'rank \d+ aborts the mpi job, because'
  - 'hpctorch: the command has failed with exit code'
last_words:
  - '(?:^\s*|: )error: (?!ld returned|[\d.]+%?(?:\s|,|$))'
  - '^\s*failed: '
  - 'ninja: build stopped'
  - 'configuring incomplete, errors'
  - ': \*\*\* \[.*\] error \d'
  - '\(core dumped\)'
  - 'exited on signal'
  - 'fatal python error'
  - 'bad termination of one of'

# These look like failures, and runs that succeed print them.
harmless:
  - 'pmix error: error in file \S*(?:gds|dstore)|pmix error: (?:no-permissions|not-found) in file \S*dstore'
  - '\(ignored\)|: ignored\.'
  - 'due to job requeue'
  - '^    \S+:\d+ in \S+\s*$'  # a frame in the stacks of hpctorch-job
  - 'error: -?(?:\d*\.\d+|\d[\d.]*e[-+]\d+)%?\s*(?:$|,)'  # a measured error
  - 'slurmstepd\S*: error: .*cgroup(?:\.|_)procs'
  - 'tensorboard could not bind'
  - 'srun: error: warning: '
  - "dependency resolver does not currently"
  - 'skipping incompatible'
  - '^\s*\d+ \| '
  - '^\s*fatal: (?:not a git repo|no names found|no tag exactly|bad object head|ambiguous argument .head|detected dubious)'
  - 'libcufile\.so: undefined reference|cannot find -l(?:aio|cufile)\b'  # DeepSpeed tries these whenever it starts
  - 'busy: .\S*\.nfs[0-9a-f]{8}'
  - 'going to /tmp instead|setting tmpdir to /tmp|unable to create tmpdir'
  - '/(?:\.bashrc|\.bash_profile|\.profile|profile\.d/\S+): line \d+: '  # the shell carries on
  - 'unable to register cu\w+ factory'  # TensorFlow, which TensorBoard imports
  - 'error: \[torch\.\w+\] .*(?:falling back|ignor)'

# A line of this form is a warning or information, whatever follows in it.
quiet:
  - '^\s*-- (?!configuring incomplete|process \d)'
  - '^\s*\++ '
  - '^\s*\[ *(?:\d+/\d+|\d+%)\] |^\s*(?:copying|adding|creating|byte-compiling|in file included from) '
  - 'nccl info '
  - '(?:^|\s|:)\[[wi]\d* [^]]*\]'
  - '^\s*[wi]\d{4} \d\d:|: [wie] (?:tensorflow|external)/'
  - '^(?=.*\b(?:retrying|will retry|retry loop|falling back|thrown while requesting)\b)(?!.*error: )'
  - 'warning(?: #\S+)? ?[:\]]|: (?:note|remark): '
  - '\[ ?(?:info|debug|warn)\w* ?\]|^\s*(?:info|debug|warning)\b| - (?:info|debug|warning) - '
  - '^\W?\d[\d\s:,.|\]/-]{7,}(?:info|debug|warning)\b'
  - '\bskipped \('
  - '\buc[xc] +(?:warn|diag|info|debug)|<(?:warn|info|debug)>'
# So is what stands indented under one of these.
quiet_headings: ['^\s*cmake (?:deprecation )?warning', '^\s*file ".*", line \d+', '\w+warning: ']
# And a traceback that comes right after one of these.
ignored_tracebacks:
  - '^\s*exception ignored'
  - '--- logging error ---'
  - '\bwarning\b.*(?:ignor|continuing|skipping)'
  - 'a matching triton is not available'

# Runs survive many of these, so one counts only beside a fatal event that matches `explains`.
suspect:
  - {line: 'nccl warn ', explains: '[nr]ccl|distbackenderror'}
  - {line: '\buc[xc] +error', explains: 'mpi|uc[xpc]|nccl|signal|abort'}
  - {line: 'pmix error', explains: 'pmi|mpi'}

# After one of these, no earlier error has ended the run.
successes:
  - '^\s*successfully installed '
  - '^\s*finished processing dependencies'
  - 'is verified and current'
  - 'hpctorch: the command has succeeded in round'
  - '^# avg bus bandwidth'
  - 'trainer\.fit. stopped: '
  - '^\{.train_runtime.: \d'
# A log ends in a success if only these follow it.
closing:
  - '^\W*$'
  - '^\s*(?:\[notice\]|warning: |you should consider upgrading)'
  - '^\s*(?:use it|launch) with: '
  - '^(?:real|user|sys)\s+\d'
  - '^# collective test concluded|destroy complete|^wandb:'
# After one of these, an earlier error has probably been survived. wandb repeats the last figures after a crash.
progress:
  - '-- configuring done'
  - '^(?!wandb:).*\bepoch:? \[?\d'
  - '^(?!wandb:).*loss(?:: |.: | = |=| )\d'
  - '^[\W\d]*(?:step|iter|iteration):? \d+\b'
  - '\d(?:it/s|s/it)\b'

# The wordings of a rule's `signal`, by launchers, Python, compilers and each shell.
signals:
  - '(?:on|with|by|to|caught|received) signal:? NUMBER\b'
  - '\bsignal(?: |: )NUMBER \('
  - '(?:with|by) signal NAME\b'
  - '<signals\.NAME:'
  - '(?:exitcode|exit code|return code|exit status|error code)[ :=]+(?:-NUMBER|STATUS)\b'
  - 'failed: \[code=STATUS\]'
  - '\] error STATUS\b'
  - '(?:^\s*|\d+ |task \d+: |tasks [\d,-]+: |signal: |python error: )TEXT(?:\s*$|\s+\(|\s\s|\.)'
# Of a rule's `errno`.
errnos: ['TEXT', 'errno(?: |: |=| = )NUMBER\b', ' NAME\b', 'system error #NUMBER\b']
# Of a compiler's complaint about one of a rule's `missing` names.
missing_names:
  - 'error: .*?\bNAME.{0,4} has no member'
  - 'error: .*?\bNAME.{0,4} (?:was not declared|has not been declared|does not name a type|undeclared|is undefined)'
  - 'error: .* (?:is not a member of|in namespace) .{0,3}NAME'
  - 'error: no (?:member|type|template) named .* in .{0,12}\bNAME'
  - 'error: (?:use of undeclared identifier|unknown type name) .NAME'
