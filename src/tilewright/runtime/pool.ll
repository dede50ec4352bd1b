; The thread pool. pool.py fills in the placeholders.
;
; A caller locks a team for one parallel loop, and sits in its first seat. It deals a contiguous
; range of the loop to each seat. Everyone works through their own range from the front, and then
; steals from the back of the others. The caller waits for work that was claimed, never for a
; thread, so one that is asleep or descheduled delays nothing.
;
; A range is one word: next (bits 0-23), end (24-47), and the number of seats in the loop (48-63).
; While a claim is unpaid the loop cannot end, so the team's fields are read only after claiming.
;
; Threads inherit the default floating-point mode from the entry that starts them.

; range, asleep, team, number, semaphore, thread. The padding keeps seats on separate pairs of lines.
%Seat = type { i64, i64, ptr, i64, [11 x i64], i64 }
; task, closure, count, grain, units unpaid; threads started, the CPU that they avoid; seats
%Team = type { ptr, ptr, i64, i64, i64, [11 x i64], i64, [30 x i32], [1024 x %Seat] }
; lock, team
%Slot = type { i64, ptr, [14 x i64] }

@slots = internal global [64 x %Slot] zeroinitializer, align 128
@fork_is_handled = internal global i64 0
@$budget = protected global i64 0

declare i32 @__register_atfork(ptr, ptr, ptr, ptr)
declare i32 @__sched_cpucount(i64, ptr)
declare ptr @calloc(i64, i64)
declare i32 @clock_gettime(i32, ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_detach(i64)
declare i32 @pthread_setaffinity_np(i64, i64, ptr)
declare i32 @pthread_sigmask(i32, ptr, ptr)
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @sched_getcpu()
declare i32 @sched_yield()
declare i32 @sem_init(ptr, i32, i32)
declare i32 @sem_post(ptr)
declare i32 @sem_wait(ptr)
declare i32 @sigfillset(ptr)
declare i32 @usleep(i32)

define protected void @$parallel(ptr %context, ptr %task, ptr %closure, i64 %count) nounwind {
entry:
  %workers.at = getelementptr i64, ptr %context, i64 $workers
  %workers = load i64, ptr %workers.at
  %useful = call i64 @llvm.smin(i64 %workers, i64 %count)
  %width = call i64 @llvm.smin(i64 %useful, i64 1024)
  %is_shared = icmp sgt i64 %width, 1
  br i1 %is_shared, label %acquire, label %alone
acquire:
  %slot = call ptr @acquire(i64 %workers)
  %is_busy = icmp eq ptr %slot, null
  br i1 %is_busy, label %alone, label %share
share:
  %team.at = getelementptr %Slot, ptr %slot, i64 0, i32 1
  %team = load ptr, ptr %team.at
  call void @hire(ptr %team, i64 %width)
  %cpu = call i32 @sched_getcpu()
  call void @avoid(ptr %team, i32 %cpu)
  call void @deal(ptr %team, ptr %task, ptr %closure, i64 %count, i64 %width)
  call void @work(ptr %team, i64 0, i64 %width)
  call void @join(ptr %team)
  store atomic i64 0, ptr %slot release, align 8
  ret void
alone:
  call void %task(ptr %closure, i64 0, i64 %count, i64 0)
  ret void
}

; Locks the first free slot within the budget, and gives it a team. Null if that fails.
define internal ptr @acquire(i64 %workers) nounwind {
entry:
  %handled = load atomic i64, ptr @fork_is_handled acquire, align 8
  %is_first = icmp eq i64 %handled, 0
  br i1 %is_first, label %register, label %try
register:
  ; pthread_atfork is not in the shared C library. To register twice is harmless.
  call i32 @__register_atfork(ptr null, ptr null, ptr @forget_threads, ptr null)
  store atomic i64 1, ptr @fork_is_handled release, align 8
  br label %try
try:
  %index = phi i64 [0, %entry], [0, %register], [%following, %next]
  %slot = getelementptr %Slot, ptr @slots, i64 %index
  %was_locked = atomicrmw xchg ptr %slot, i64 1 acquire
  %is_ours = icmp eq i64 %was_locked, 0
  br i1 %is_ours, label %locked, label %next
next:
  %following = add i64 %index, 1
  %budget = load i64, ptr @$budget
  %affordable = udiv i64 %budget, %workers
  %teams = call i64 @llvm.umin(i64 %affordable, i64 64)
  %has_more = icmp ult i64 %following, %teams
  br i1 %has_more, label %try, label %none
locked:
  %team.at = getelementptr %Slot, ptr %slot, i64 0, i32 1
  %team = load ptr, ptr %team.at
  %is_new = icmp eq ptr %team, null
  br i1 %is_new, label %allocate, label %ready
allocate:
  %end = getelementptr %Team, ptr null, i64 1
  %padded = getelementptr i8, ptr %end, i64 128
  %size = ptrtoint ptr %padded to i64
  %memory = call ptr @calloc(i64 1, i64 %size)
  %is_full = icmp eq ptr %memory, null
  br i1 %is_full, label %unlock, label %align
align:
  %inside = getelementptr i8, ptr %memory, i64 127
  %aligned = call ptr @llvm.ptrmask(ptr %inside, i64 -128)
  store ptr %aligned, ptr %team.at
  br label %ready
ready:
  ret ptr %slot
unlock:
  store atomic i64 0, ptr %slot release, align 8
  br label %none
none:
  ret ptr null
}

; The child of a fork has none of the threads, and no caller that holds a lock.
define internal void @forget_threads() nounwind {
  call void @llvm.memset(ptr @slots, i8 0, i64 8192, i1 false)
  ret void
}

; Starts threads until `width` seats are taken. The range of one that fails to start is stolen.
define internal void @hire(ptr %team, i64 %width) nounwind {
entry:
  %started.at = getelementptr %Team, ptr %team, i64 0, i32 6
  br label %check
check:
  %started = load i64, ptr %started.at
  %number = add i64 %started, 1
  %is_short = icmp slt i64 %number, %width
  br i1 %is_short, label %start, label %done
start:
  %seat = getelementptr %Team, ptr %team, i64 0, i32 8, i64 %number
  %team.at = getelementptr %Seat, ptr %seat, i64 0, i32 2
  %number.at = getelementptr %Seat, ptr %seat, i64 0, i32 3
  %semaphore = getelementptr %Seat, ptr %seat, i64 0, i32 4
  %thread = getelementptr %Seat, ptr %seat, i64 0, i32 5
  store ptr %team, ptr %team.at
  store i64 %number, ptr %number.at
  call i32 @sem_init(ptr %semaphore, i32 0, i32 0)
  %error = call i32 @pthread_create(ptr %thread, ptr null, ptr @serve, ptr %seat)
  %is_running = icmp eq i32 %error, 0
  br i1 %is_running, label %count, label %done
count:
  %handle = load i64, ptr %thread
  call i32 @pthread_detach(i64 %handle)
  store i64 %number, ptr %started.at
  %avoided.at = getelementptr %Team, ptr %team, i64 0, i32 7
  store i32 -1, ptr %avoided.at
  br label %check
done:
  ret void
}

; Lets the threads run wherever the caller may, but for `cpu`, unless that is -1 or there are too
; few. A kernel that packs tasks onto few CPUs would otherwise wake them on the caller's.
define internal void @avoid(ptr %team, i32 %cpu) nounwind {
entry:
  %set = alloca [1024 x i8], align 8
  %avoided.at = getelementptr %Team, ptr %team, i64 0, i32 7
  %avoided = load i32, ptr %avoided.at
  %is_settled = icmp eq i32 %avoided, %cpu
  br i1 %is_settled, label %done, label %ask
ask:
  store i32 %cpu, ptr %avoided.at
  %error = call i32 @sched_getaffinity(i32 0, i64 1024, ptr %set)
  %is_known = icmp eq i32 %error, 0
  br i1 %is_known, label %count, label %done
count:
  %started.at = getelementptr %Team, ptr %team, i64 0, i32 6
  %started = load i64, ptr %started.at
  %cpus = call i32 @__sched_cpucount(i64 1024, ptr %set)
  %cpus.wide = zext i32 %cpus to i64
  %has_spare = icmp ugt i64 %cpus.wide, %started
  %is_named = icmp ult i32 %cpu, 8192
  %may_remove = and i1 %has_spare, %is_named
  br i1 %may_remove, label %remove, label %loop
remove:
  %position = lshr i32 %cpu, 5
  %word.at = getelementptr i32, ptr %set, i32 %position
  %word = load i32, ptr %word.at
  %others = call i32 @llvm.fshl(i32 -2, i32 -2, i32 %cpu)
  %kept = and i32 %word, %others
  store i32 %kept, ptr %word.at
  br label %loop
loop:
  %number = phi i64 [1, %count], [1, %remove], [%following, %apply]
  %is_past = icmp ugt i64 %number, %started
  br i1 %is_past, label %done, label %apply
apply:
  %thread.at = getelementptr %Team, ptr %team, i64 0, i32 8, i64 %number, i32 5
  %thread = load i64, ptr %thread.at
  call i32 @pthread_setaffinity_np(i64 %thread, i64 1024, ptr %set)
  %following = add i64 %number, 1
  br label %loop
done:
  ret void
}

; Publishes the loop and wakes its sleepers. Ranges count units of `grain` indices, to fit a word.
define internal void @deal(ptr %team, ptr %task, ptr %closure, i64 %count, i64 %width) nounwind {
entry:
  %excess = lshr i64 %count, 23
  %grain = add i64 %excess, 1
  %last = sub i64 %count, 1
  %last_unit = udiv i64 %last, %grain
  %units = add i64 %last_unit, 1
  %closure.at = getelementptr %Team, ptr %team, i64 0, i32 1
  %count.at = getelementptr %Team, ptr %team, i64 0, i32 2
  %grain.at = getelementptr %Team, ptr %team, i64 0, i32 3
  %unpaid.at = getelementptr %Team, ptr %team, i64 0, i32 4
  store ptr %task, ptr %team
  store ptr %closure, ptr %closure.at
  store i64 %count, ptr %count.at
  store i64 %grain, ptr %grain.at
  store atomic i64 %units, ptr %unpaid.at monotonic, align 8
  %width.bits = shl i64 %width, 48
  br label %give
give:
  %number = phi i64 [0, %entry], [%following, %give]
  %begin = phi i64 [0, %entry], [%end, %give]
  %following = add i64 %number, 1
  %scaled = mul i64 %units, %following
  %end = udiv i64 %scaled, %width
  %end.bits = shl i64 %end, 24
  %span = or i64 %begin, %end.bits
  %range = or i64 %span, %width.bits
  %seat = getelementptr %Team, ptr %team, i64 0, i32 8, i64 %number
  store atomic i64 %range, ptr %seat release, align 8
  %has_more = icmp ult i64 %following, %width
  br i1 %has_more, label %give, label %given
given:
  ; A thread says that it sleeps and then reads its range; here the order is the opposite.
  fence seq_cst
  br label %look
look:
  %other = phi i64 [1, %given], [%other.next, %looked]
  %asleep.at = getelementptr %Team, ptr %team, i64 0, i32 8, i64 %other, i32 1
  %asleep = load atomic i64, ptr %asleep.at monotonic, align 8
  %is_awake = icmp eq i64 %asleep, 0
  br i1 %is_awake, label %looked, label %wake
wake:
  store atomic i64 0, ptr %asleep.at seq_cst, align 8
  %semaphore = getelementptr %Team, ptr %team, i64 0, i32 8, i64 %other, i32 4
  call i32 @sem_post(ptr %semaphore)
  br label %looked
looked:
  %other.next = add i64 %other, 1
  %has_others = icmp ult i64 %other.next, %width
  br i1 %has_others, label %look, label %done
done:
  ret void
}

; Empties the seat `number`, and then each of the others in turn.
define internal void @work(ptr %team, i64 %number, i64 %width) nounwind {
entry:
  br label %visit
visit:
  %victim = phi i64 [%number, %entry], [%wrapped, %visit]
  call void @drain(ptr %team, i64 %number, i64 %victim)
  %following = add i64 %victim, 1
  %is_past = icmp uge i64 %following, %width
  %wrapped = select i1 %is_past, i64 0, i64 %following
  %is_home = icmp eq i64 %wrapped, %number
  br i1 %is_home, label %done, label %visit
done:
  ret void
}

; Claims and runs an eighth of what the seat `victim` has left, until it has nothing.
define internal void @drain(ptr %team, i64 %number, i64 %victim) nounwind {
entry:
  %seat = getelementptr %Team, ptr %team, i64 0, i32 8, i64 %victim
  %is_owner = icmp eq i64 %number, %victim
  br label %look
look:
  %owed = phi i64 [0, %entry], [%owed, %claim], [%owed.more, %run]
  %range = load atomic i64, ptr %seat monotonic, align 8
  %next = and i64 %range, 16777215
  %upper = lshr i64 %range, 24
  %end = and i64 %upper, 16777215
  %width = lshr i64 %range, 48
  %left = sub i64 %end, %next
  %has_work = icmp ne i64 %left, 0
  ; A late thread may be looking at a later loop, in which it has no seat.
  %is_seated = icmp ult i64 %number, %width
  %may_claim = and i1 %has_work, %is_seated
  br i1 %may_claim, label %claim, label %settle
claim:
  %rounded = add i64 %left, 7
  %taken = lshr i64 %rounded, 3
  %change = select i1 %is_owner, i64 1, i64 -16777216
  %changes = mul i64 %change, %taken
  %rest = add i64 %range, %changes
  %outcome = cmpxchg ptr %seat, i64 %range, i64 %rest acquire monotonic
  %is_claimed = extractvalue { i64, i1 } %outcome, 1
  br i1 %is_claimed, label %run, label %look
run:
  %closure.at = getelementptr %Team, ptr %team, i64 0, i32 1
  %count.at = getelementptr %Team, ptr %team, i64 0, i32 2
  %grain.at = getelementptr %Team, ptr %team, i64 0, i32 3
  %task = load ptr, ptr %team
  %closure = load ptr, ptr %closure.at
  %count = load i64, ptr %count.at
  %grain = load i64, ptr %grain.at
  %back = sub i64 %end, %taken
  %first = select i1 %is_owner, i64 %next, i64 %back
  %past = add i64 %first, %taken
  %from = mul i64 %first, %grain
  %beyond = mul i64 %past, %grain
  %to = call i64 @llvm.umin(i64 %beyond, i64 %count)
  call void %task(ptr %closure, i64 %from, i64 %to, i64 %number)
  %owed.more = add i64 %owed, %taken
  br label %look
settle:
  %owes = icmp ne i64 %owed, 0
  br i1 %owes, label %pay, label %done
pay:
  %unpaid.at = getelementptr %Team, ptr %team, i64 0, i32 4
  atomicrmw sub ptr %unpaid.at, i64 %owed release
  br label %done
done:
  ret void
}

define internal void @join(ptr %team) nounwind {
entry:
  %patience = alloca [2 x i64]
  store [2 x i64] zeroinitializer, ptr %patience
  %unpaid.at = getelementptr %Team, ptr %team, i64 0, i32 4
  br label %look
look:
  %unpaid = load atomic i64, ptr %unpaid.at acquire, align 8
  %is_paid = icmp eq i64 %unpaid, 0
  br i1 %is_paid, label %done, label %wait
wait:
  %is_tired = call i1 @spin(ptr %patience)
  br i1 %is_tired, label %nap, label %look
nap:
  ; The thread that is awaited may be short of a CPU, and this one is about to be free.
  call void @avoid(ptr %team, i32 -1)
  call i32 @usleep(i32 20)
  br label %look
done:
  ret void
}

; The life of a thread. Signals are for the threads of the program.
define internal ptr @serve(ptr %seat) nounwind {
entry:
  %signals = alloca [16 x i64]
  %patience = alloca [2 x i64]
  call i32 @sigfillset(ptr %signals)
  call i32 @pthread_sigmask(i32 0, ptr %signals, ptr null)
  %asleep.at = getelementptr %Seat, ptr %seat, i64 0, i32 1
  %team.at = getelementptr %Seat, ptr %seat, i64 0, i32 2
  %number.at = getelementptr %Seat, ptr %seat, i64 0, i32 3
  %semaphore = getelementptr %Seat, ptr %seat, i64 0, i32 4
  %team = load ptr, ptr %team.at
  %number = load i64, ptr %number.at
  br label %rested
rested:
  store [2 x i64] zeroinitializer, ptr %patience
  br label %look
look:
  %is_drowsy = phi i1 [false, %rested], [false, %wait], [true, %announce]
  %range = load atomic i64, ptr %seat seq_cst, align 8
  %upper = lshr i64 %range, 24
  %differences = xor i64 %range, %upper
  %left = and i64 %differences, 16777215
  %has_work = icmp ne i64 %left, 0
  br i1 %has_work, label %help, label %idle
help:
  %width = lshr i64 %range, 48
  call void @work(ptr %team, i64 %number, i64 %width)
  br label %rested
idle:
  br i1 %is_drowsy, label %sleep, label %wait
wait:
  %is_tired = call i1 @spin(ptr %patience)
  br i1 %is_tired, label %announce, label %look
announce:
  ; If work turns up after all, the flag costs one needless wake-up.
  store atomic i64 1, ptr %asleep.at seq_cst, align 8
  br label %look
sleep:
  call i32 @sem_wait(ptr %semaphore)
  br label %rested
}

; One turn of a busy wait; true once it has lasted a millisecond. `patience` holds the number of
; turns, and the time of the 256th. Every 256th turn offers the core to any thread that needs it.
define internal i1 @spin(ptr %patience) nounwind {
entry:
  %time = alloca [2 x i64]
  $relax
  %turns = load i64, ptr %patience
  %turn = add i64 %turns, 1
  store i64 %turn, ptr %patience
  %phase = and i64 %turn, 255
  %is_due = icmp eq i64 %phase, 0
  br i1 %is_due, label %check, label %patient
patient:
  ret i1 false
check:
  call i32 @sched_yield()
  call i32 @clock_gettime(i32 1, ptr %time)
  %nanoseconds.at = getelementptr i64, ptr %time, i64 1
  %seconds = load i64, ptr %time
  %nanoseconds = load i64, ptr %nanoseconds.at
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %nanoseconds
  %since.at = getelementptr i64, ptr %patience, i64 1
  %recorded = load i64, ptr %since.at
  %is_first = icmp eq i64 %turn, 256
  %since = select i1 %is_first, i64 %now, i64 %recorded
  store i64 %since, ptr %since.at
  %elapsed = sub i64 %now, %since
  %is_tired = icmp sgt i64 %elapsed, 1000000
  ret i1 %is_tired
}
