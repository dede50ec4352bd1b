; A handler of XLA's foreign function interface, as xla/ffi/api/c_api.h describes it in version 0.3.
;
; The call's one attribute is the address of a %Program. The handler claims an idle context of that
; program, and runs its entry on XLA's buffers.

; entry, the newest seat, a function that adds a seat and returns whether it could
%Program = type { ptr, ptr, ptr }
; whether it is taken, the next seat, context
%Seat = type { i64, ptr, ptr }

; Each struct of XLA's starts with its size and its first extension.
%Header = type { i64, ptr }
; header, count, kinds, buffers
%Buffers = type { %Header, i64, ptr, ptr }
; header, count, kinds, names, values
%Attributes = type { %Header, i64, ptr, ptr, ptr }
; header, API, context, stage, arguments, results, attributes
%CallFrame = type { %Header, ptr, ptr, i32, %Buffers, %Buffers, %Attributes }
; header, dtype, data, rank, shape
%XlaBuffer = type { %Header, i32, ptr, i64, ptr }
; dtype, value
%Scalar = type { i32, ptr }
; header, major, minor
%Version = type { %Header, i32, i32 }
; header, version, internal API, the function that creates an error
%Api = type { %Header, %Version, ptr, ptr }
; size, kind, next, metadata
%Extension = type { i64, i32, ptr, ptr }
; size, version, traits
%Metadata = type { i64, %Version, i32 }
; header, message, code
%Failure = type { %Header, ptr, i32 }
; abi.Buffer: data, capacity, shape
%Buffer = type { ptr, i64, ptr }

@message = internal constant [26 x i8] c"Tilewright: out of memory\00"

define ptr @handler(ptr %frame) nounwind {
entry:
  %extension.at = getelementptr %Header, ptr %frame, i64 0, i32 1
  %extension = load ptr, ptr %extension.at
  %is_call = icmp eq ptr %extension, null
  br i1 %is_call, label %call, label %identify
identify:
  %metadata.at = getelementptr %Extension, ptr %extension, i64 0, i32 3
  %metadata = load ptr, ptr %metadata.at
  %version.at = getelementptr %Metadata, ptr %metadata, i64 0, i32 1
  store %Version { %Header { i64 24, ptr null }, i32 0, i32 3 }, ptr %version.at
  ret ptr null
call:
  %arguments = getelementptr %CallFrame, ptr %frame, i64 0, i32 4
  %input_count.at = getelementptr %Buffers, ptr %arguments, i64 0, i32 1
  %input_count = load i64, ptr %input_count.at
  %inputs = alloca %Buffer, i64 %input_count
  %results = getelementptr %CallFrame, ptr %frame, i64 0, i32 5
  %output_count.at = getelementptr %Buffers, ptr %results, i64 0, i32 1
  %output_count = load i64, ptr %output_count.at
  %outputs = alloca %Buffer, i64 %output_count
  call void @describe(ptr %arguments, i64 %input_count, ptr %inputs)
  call void @describe(ptr %results, i64 %output_count, ptr %outputs)
  %values.at = getelementptr %CallFrame, ptr %frame, i64 0, i32 6, i32 4
  %values = load ptr, ptr %values.at
  %scalar = load ptr, ptr %values
  %program.at.at = getelementptr %Scalar, ptr %scalar, i64 0, i32 1
  %program.at = load ptr, ptr %program.at.at
  %program = load ptr, ptr %program.at
  %seat = call ptr @claim(ptr %program)
  %is_seated = icmp ne ptr %seat, null
  br i1 %is_seated, label %run, label %fail
run:
  %function = load ptr, ptr %program
  %context.at = getelementptr %Seat, ptr %seat, i64 0, i32 2
  %context = load ptr, ptr %context.at
  %status = call i32 %function(ptr %context, ptr %inputs, ptr %outputs)
  store atomic i64 0, ptr %seat release, align 8
  %is_ok = icmp eq i32 %status, 0
  br i1 %is_ok, label %done, label %fail
done:
  ret ptr null
fail:
  ; Shapes are static and nothing cancels, so only allocation fails. 8 is RESOURCE_EXHAUSTED.
  %failure = alloca %Failure
  store %Failure { %Header { i64 28, ptr null }, ptr @message, i32 8 }, ptr %failure
  %api.at = getelementptr %CallFrame, ptr %frame, i64 0, i32 1
  %api = load ptr, ptr %api.at
  %create.at = getelementptr %Api, ptr %api, i64 0, i32 3
  %create = load ptr, ptr %create.at
  %error = call ptr %create(ptr %failure)
  ret ptr %error
}

define internal ptr @claim(ptr %program) nounwind {
entry:
  %newest.at = getelementptr %Program, ptr %program, i64 0, i32 1
  br label %loop
loop:
  %seat.at = phi ptr [%newest.at, %entry], [%next.at, %try], [%newest.at, %add]
  %seat = load atomic ptr, ptr %seat.at acquire, align 8
  %is_last = icmp eq ptr %seat, null
  br i1 %is_last, label %add, label %try
try:
  %was_taken = atomicrmw xchg ptr %seat, i64 1 acquire
  %next.at = getelementptr %Seat, ptr %seat, i64 0, i32 1
  %is_ours = icmp eq i64 %was_taken, 0
  br i1 %is_ours, label %found, label %loop
found:
  ret ptr %seat
add:
  %add.at = getelementptr %Program, ptr %program, i64 0, i32 2
  %function = load ptr, ptr %add.at
  %added = call i64 %function()
  %is_added = icmp eq i64 %added, 1
  br i1 %is_added, label %loop, label %none
none:
  ret ptr null
}

; XLA has made room for each result, so a capacity has no limit.
define internal void @describe(ptr %buffers, i64 %count, ptr %table) nounwind {
entry:
  %list.at = getelementptr %Buffers, ptr %buffers, i64 0, i32 3
  %list = load ptr, ptr %list.at
  br label %loop
loop:
  %index = phi i64 [0, %entry], [%following, %copy]
  %is_done = icmp eq i64 %index, %count
  br i1 %is_done, label %done, label %copy
copy:
  %buffer.at = getelementptr ptr, ptr %list, i64 %index
  %buffer = load ptr, ptr %buffer.at
  %data.at = getelementptr %XlaBuffer, ptr %buffer, i64 0, i32 2
  %data = load ptr, ptr %data.at
  %shape.at = getelementptr %XlaBuffer, ptr %buffer, i64 0, i32 4
  %shape = load ptr, ptr %shape.at
  %partial = insertvalue %Buffer { ptr null, i64 -1, ptr null }, ptr %data, 0
  %record = insertvalue %Buffer %partial, ptr %shape, 2
  %record.at = getelementptr %Buffer, ptr %table, i64 %index
  store %Buffer %record, ptr %record.at
  %following = add i64 %index, 1
  br label %loop
done:
  ret void
}
