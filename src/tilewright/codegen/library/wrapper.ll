; The functions of header.h.in, around the entry of runtime/abi.py. interface.py fills in the rest.

; data, dtype, rank, shape
%Tensor = type { ptr, i32, i32, [$max_rank x i64] }
; dtype, rank, bytes of an element, and the messages for a wrong type and for wrong data
%Port = type { i32, i32, i64, ptr, ptr }
; data, capacity, shape
%Buffer = type { ptr, i64, ptr }
; allocate, parallel, workers, cancel, error, seed, timers, weights, scratch
%Context = type { ptr, ptr, i64, i64, ptr, i64, ptr, ptr, ptr }

$strings
@inputs = private constant [$input_count x %Port] [$inputs]
@outputs = private constant [$output_count x %Port] [$outputs]

; The scratch buffers of finished runs. A run takes a set by swapping null into its place.
@idle = internal global [64 x ptr] zeroinitializer
@chosen_threads = internal global i64 0
; Zero until the first run, and then the default thread count, or -1 on the wrong CPU.
@machine = internal global i64 0
@runs = internal global i64 0

@tilewright_weights = external hidden constant ptr
@$budget = external hidden global i64
declare hidden i32 @tilewright_cpu_fits()
declare hidden i32 @$entry(ptr, ptr, ptr)
declare hidden void @$parallel(ptr, ptr, ptr, i64)

declare i32 @__sched_cpucount(i64, ptr)
declare i64 @atol(ptr)
declare ptr @calloc(i64, i64)
declare i32 @clock_gettime(i32, ptr)
declare i32 @fclose(ptr)
declare ptr @fopen(ptr, ptr)
declare void @free(ptr)
declare i32 @fscanf(ptr, ptr, ...)
declare ptr @getenv(ptr)
declare i32 @getpid()
declare i32 @madvise(ptr, i64, i32)
declare i32 @posix_memalign(ptr, i64, i64)
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i64 @sysconf(i32)

define i32 @${name}_run(ptr %inputs, ptr %outputs, ptr %message) nounwind {
  %ignored = alloca ptr
  %is_unwanted = icmp eq ptr %message, null
  %reason = select i1 %is_unwanted, ptr %ignored, ptr %message
  store ptr null, ptr %reason
  %status = call i32 @run(ptr %inputs, ptr %outputs, ptr %reason)
  ret i32 %status
}

define void @${name}_set_threads(i32 %threads) nounwind {
  %wide = sext i32 %threads to i64
  store atomic i64 %wide, ptr @chosen_threads monotonic, align 8
  ret void
}

define void @${name}_release() nounwind {
entry:
  br label %take
take:
  %scratch = call ptr @exchange_idle(ptr null)
  %is_done = icmp eq ptr %scratch, null
  br i1 %is_done, label %done, label %drop
drop:
  call void @drop_scratch(ptr %scratch)
  br label %take
done:
  ret void
}

define internal i32 @run(ptr %inputs, ptr %outputs, ptr %reason) nounwind {
entry:
  %context = alloca %Context
  %given = alloca [$input_count x %Buffer]
  %results = alloca [$output_count x %Buffer]
  %lacks_inputs = call i1 @is_missing(ptr %inputs, i64 $input_count)
  %lacks_outputs = call i1 @is_missing(ptr %outputs, i64 $output_count)
  %lacks_tensors = or i1 %lacks_inputs, %lacks_outputs
  br i1 %lacks_tensors, label %refuse, label %probe
probe:
  call void @open_outputs(ptr %outputs, ptr %results)
  %cores = call i64 @probe_machine()
  %is_wrong_cpu = icmp slt i64 %cores, 0
  br i1 %is_wrong_cpu, label %refuse, label %read
read:
  %complaint = call ptr @read_inputs(ptr %inputs, ptr %given)
  %is_fit = icmp eq ptr %complaint, null
  br i1 %is_fit, label %reuse, label %refuse
reuse:
  %used = call ptr @exchange_idle(ptr null)
  %is_first = icmp eq ptr %used, null
  br i1 %is_first, label %create, label %start
create:
  %count = add i64 $scratch_count, 1
  %new = call ptr @calloc(i64 %count, i64 24)
  %is_full = icmp eq ptr %new, null
  br i1 %is_full, label %refuse, label %start
start:
  %scratch = phi ptr [%used, %reuse], [%new, %create]
  call void @fill_context(ptr %context, ptr %scratch, i64 %cores)
  %status = call i32 @$entry(ptr %context, ptr %given, ptr %results)
  %surplus = call ptr @exchange_idle(ptr %scratch)
  %is_kept = icmp eq ptr %surplus, null
  br i1 %is_kept, label %finish, label %drop
drop:
  call void @drop_scratch(ptr %surplus)
  br label %finish
finish:
  %is_ok = icmp eq i32 %status, $OK
  br i1 %is_ok, label %succeed, label %fail
succeed:
  call void @hand_over(ptr %outputs, ptr %results)
  ret i32 $OK
fail:
  call void @free_buffers(ptr %results, i64 $output_count)
  %error.at = getelementptr %Context, ptr %context, i64 0, i32 4
  %error = load ptr, ptr %error.at
  br label %refuse
refuse:
  %code = phi i32 [$BAD_INPUT, %entry], [$UNSUPPORTED_CPU, %probe], [$BAD_INPUT, %read],
    [$OUT_OF_MEMORY, %create], [%status, %fail]
  %text = phi ptr [@no_tensors, %entry], [@wrong_cpu, %probe], [%complaint, %read],
    [@no_memory, %create], [%error, %fail]
  store ptr %text, ptr %reason
  ret i32 %code
}

define internal i1 @is_missing(ptr %items, i64 %count) nounwind {
  %is_null = icmp eq ptr %items, null
  %is_needed = icmp ne i64 %count, 0
  %is_missing = and i1 %is_null, %is_needed
  ret i1 %is_missing
}

; A failed check replaces the message, so the one left in place is for the only other failure.
define internal void @fill_context(ptr %context, ptr %scratch, i64 %cores) nounwind {
  %time = alloca [2 x i64]
  %chosen = load atomic i64, ptr @chosen_threads monotonic, align 8
  %is_chosen = icmp sgt i64 %chosen, 0
  %wanted = select i1 %is_chosen, i64 %chosen, i64 %cores
  %workers = call i64 @llvm.smin(i64 %wanted, i64 $max_threads)
  call i32 @clock_gettime(i32 0, ptr %time)
  %now = load <2 x i64>, ptr %time, align 8
  %parts = mul <2 x i64> %now, <i64 1000000000, i64 1>
  %nanoseconds = call i64 @llvm.vector.reduce.add(<2 x i64> %parts)
  %run = atomicrmw add ptr @runs, i64 2685821657736338717 monotonic
  %process = call i32 @getpid()
  %process.wide = zext i32 %process to i64
  %process.high = shl i64 %process.wide, 40
  %moment = add i64 %nanoseconds, %run
  %seed = xor i64 %moment, %process.high
  %with_workers = insertvalue %Context { ptr @allocate, ptr @$parallel, i64 0, i64 0,
    ptr @no_memory, i64 0, ptr null, ptr @tilewright_weights, ptr null }, i64 %workers, 2
  %with_seed = insertvalue %Context %with_workers, i64 %seed, 5
  %complete = insertvalue %Context %with_seed, ptr %scratch, 8
  store %Context %complete, ptr %context
  ret void
}

; Fills in the entry's inputs. Returns null, or what is wrong. The entry compares the sizes.
define internal ptr @read_inputs(ptr %tensors, ptr %buffers) nounwind {
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%following, %take]
  %is_done = icmp eq i64 %i, $input_count
  br i1 %is_done, label %done, label %inspect
inspect:
  %port.at = getelementptr %Port, ptr @inputs, i64 %i
  %port = load %Port, ptr %port.at
  %unfit = extractvalue %Port %port, 3
  %unusable = extractvalue %Port %port, 4
  %kind.at = getelementptr %Tensor, ptr %tensors, i64 %i, i32 1
  %kind = load i64, ptr %kind.at
  %wanted_kind = load i64, ptr %port.at
  %has_kind = icmp eq i64 %kind, %wanted_kind
  br i1 %has_kind, label %measure, label %done
measure:
  %shape = getelementptr %Tensor, ptr %tensors, i64 %i, i32 3
  %rank = extractvalue %Port %port, 1
  %least = call i64 @least_size(ptr %shape, i32 %rank)
  %is_negative = icmp slt i64 %least, 0
  br i1 %is_negative, label %done, label %take
take:
  %tensor = getelementptr %Tensor, ptr %tensors, i64 %i
  %data = load ptr, ptr %tensor
  %with_data = insertvalue %Buffer zeroinitializer, ptr %data, 0
  %complete = insertvalue %Buffer %with_data, ptr %shape, 2
  %buffer = getelementptr %Buffer, ptr %buffers, i64 %i
  store %Buffer %complete, ptr %buffer
  %is_missing = call i1 @is_missing(ptr %data, i64 %least)
  %address = ptrtoint ptr %data to i64
  %bytes = extractvalue %Port %port, 2
  %excess = urem i64 %address, %bytes
  %is_misaligned = icmp ne i64 %excess, 0
  %is_unusable = or i1 %is_missing, %is_misaligned
  %following = add i64 %i, 1
  br i1 %is_unusable, label %done, label %loop
done:
  %complaint = phi ptr [null, %loop], [%unfit, %inspect], [%unfit, %measure], [%unusable, %take]
  ret ptr %complaint
}

define internal i64 @least_size(ptr %shape, i32 %rank) nounwind {
entry:
  br label %loop
loop:
  %axis = phi i32 [0, %entry], [%following, %step]
  %least = phi i64 [1, %entry], [%lesser, %step]
  %is_done = icmp eq i32 %axis, %rank
  br i1 %is_done, label %done, label %step
step:
  %size.at = getelementptr i64, ptr %shape, i32 %axis
  %size = load i64, ptr %size.at
  %lesser = call i64 @llvm.smin(i64 %least, i64 %size)
  %following = add i32 %axis, 1
  br label %loop
done:
  ret i64 %least
}

; Gives each output its dtype and rank, no data, and an empty buffer that writes its shape.
define internal void @open_outputs(ptr %tensors, ptr %buffers) nounwind {
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%following, %open]
  %is_done = icmp eq i64 %i, $output_count
  br i1 %is_done, label %done, label %open
open:
  %tensor = getelementptr %Tensor, ptr %tensors, i64 %i
  store ptr null, ptr %tensor
  %port = getelementptr %Port, ptr @outputs, i64 %i
  %kind = load i64, ptr %port
  %kind.at = getelementptr %Tensor, ptr %tensor, i64 0, i32 1
  store i64 %kind, ptr %kind.at
  %shape = getelementptr %Tensor, ptr %tensor, i64 0, i32 3
  %empty = insertvalue %Buffer zeroinitializer, ptr %shape, 2
  %buffer = getelementptr %Buffer, ptr %buffers, i64 %i
  store %Buffer %empty, ptr %buffer
  %following = add i64 %i, 1
  br label %loop
done:
  ret void
}

define internal void @hand_over(ptr %tensors, ptr %buffers) nounwind {
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%following, %give]
  %is_done = icmp eq i64 %i, $output_count
  br i1 %is_done, label %done, label %give
give:
  %buffer = getelementptr %Buffer, ptr %buffers, i64 %i
  %data = load ptr, ptr %buffer
  %tensor = getelementptr %Tensor, ptr %tensors, i64 %i
  store ptr %data, ptr %tensor
  %following = add i64 %i, 1
  br label %loop
done:
  ret void
}

; From 32 MiB, malloc maps new memory each time, and to fault in small pages would triple a run.
define internal void @allocate(ptr %context, ptr %buffer, i64 %bytes) nounwind {
entry:
  %new.at = alloca ptr
  %is_large = icmp uge i64 %bytes, 33554432
  %alignment = select i1 %is_large, i64 65536, i64 64
  %error = call i32 @posix_memalign(ptr %new.at, i64 %alignment, i64 %bytes)
  %is_ok = icmp eq i32 %error, 0
  br i1 %is_ok, label %replace, label %done
replace:
  %old = load ptr, ptr %buffer
  call void @free(ptr %old)
  %new = load ptr, ptr %new.at
  store ptr %new, ptr %buffer
  %capacity.at = getelementptr %Buffer, ptr %buffer, i64 0, i32 1
  store i64 %bytes, ptr %capacity.at
  br i1 %is_large, label %advise, label %done
advise:
  ; MADV_HUGEPAGE
  call i32 @madvise(ptr %new, i64 %bytes, i32 14)
  br label %done
done:
  ret void
}

define internal void @free_buffers(ptr %buffers, i64 %count) nounwind {
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%following, %free]
  %is_done = icmp eq i64 %i, %count
  br i1 %is_done, label %done, label %free
free:
  %buffer = getelementptr %Buffer, ptr %buffers, i64 %i
  %data = load ptr, ptr %buffer
  call void @free(ptr %data)
  %following = add i64 %i, 1
  br label %loop
done:
  ret void
}

define internal void @drop_scratch(ptr %scratch) nounwind {
  call void @free_buffers(ptr %scratch, i64 $scratch_count)
  call void @free(ptr %scratch)
  ret void
}

; Given null, takes an idle set if there is one. Given a set, stores it, and returns what is left
; over if all places are taken.
define internal ptr @exchange_idle(ptr %offered) nounwind {
entry:
  %is_taking = icmp eq ptr %offered, null
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%following, %loop]
  %held = phi ptr [%offered, %entry], [%found, %loop]
  %place = getelementptr ptr, ptr @idle, i64 %i
  %found = atomicrmw xchg ptr %place, ptr %held acq_rel
  %is_empty = icmp eq ptr %found, null
  %is_served = xor i1 %is_empty, %is_taking
  %following = add i64 %i, 1
  %is_last = icmp eq i64 %following, 64
  %is_done = or i1 %is_served, %is_last
  br i1 %is_done, label %done, label %loop
done:
  ret ptr %found
}

; Threads that race here all find the same answer.
define internal i64 @probe_machine() nounwind {
entry:
  %known = load atomic i64, ptr @machine acquire, align 8
  %is_known = icmp ne i64 %known, 0
  br i1 %is_known, label %done, label %probe
probe:
  %cores = call i64 @usable_cores()
  store atomic i64 %cores, ptr @$budget monotonic, align 8
  %text = call ptr @getenv(ptr @threads_variable)
  %is_unset = icmp eq ptr %text, null
  %digits = select i1 %is_unset, ptr @threads_variable, ptr %text
  %asked = call i64 @atol(ptr %digits)
  %is_asked = icmp sgt i64 %asked, 0
  %threads = select i1 %is_asked, i64 %asked, i64 %cores
  %fits = call i32 @tilewright_cpu_fits()
  %is_wrong = icmp eq i32 %fits, 0
  %found = select i1 %is_wrong, i64 -1, i64 %threads
  store atomic i64 %found, ptr @machine release, align 8
  br label %done
done:
  %answer = phi i64 [%known, %entry], [%found, %probe]
  ret i64 %answer
}

; The least of the affinity, the physical cores and the quota of a container.
define internal i64 @usable_cores() nounwind {
  %set = alloca [1024 x i8], align 8
  call void @llvm.memset(ptr %set, i8 0, i64 1024, i1 false)
  call i32 @sched_getaffinity(i32 0, i64 1024, ptr %set)
  %allowed.narrow = call i32 @__sched_cpucount(i64 1024, ptr %set)
  %allowed = zext i32 %allowed.narrow to i64
  ; _SC_NPROCESSORS_ONLN
  %online = call i64 @sysconf(i32 84)
  %has_siblings = call i64 @read_ratio(ptr @siblings_file, i64 0)
  %physical = lshr i64 %online, %has_siblings
  %quota = call i64 @read_ratio(ptr @quota_file, i64 $max_threads)
  %available = call i64 @llvm.umin(i64 %allowed, i64 %physical)
  %least = call i64 @llvm.umin(i64 %available, i64 %quota)
  %cores = call i64 @llvm.umax(i64 %least, i64 1)
  ret i64 %cores
}

; The file's first number, divided by its second if it has one.
define internal i64 @read_ratio(ptr %path, i64 %default) nounwind {
entry:
  %first.at = alloca i64
  %second.at = alloca i64
  store i64 %default, ptr %first.at
  store i64 1, ptr %second.at
  %file = call ptr @fopen(ptr %path, ptr @read_mode)
  %is_absent = icmp eq ptr %file, null
  br i1 %is_absent, label %done, label %read
read:
  call i32 (ptr, ptr, ...) @fscanf(ptr %file, ptr @two_numbers, ptr %first.at, ptr %second.at)
  call i32 @fclose(ptr %file)
  br label %done
done:
  %first = load i64, ptr %first.at
  %second = load i64, ptr %second.at
  %ratio = udiv i64 %first, %second
  ret i64 %ratio
}
