; The way from Python into a model: bridge(call_address, arrays, frame) -> status.
; bridge.py fills in the placeholders.
;
; It checks and reads the arrays, releases the GIL, and runs the entry. On the main thread it also
; catches SIGINT meanwhile: that cancels the run, and is then passed on to Python's handler.

; entry, input count, expectations, inputs, outputs, frame, thread state. The context follows.
%Call = type { ptr, i64, ptr, ptr, ptr, ptr, ptr }
; dtype, rank
%Expectation = type { ptr, i64 }
; data, capacity, shape
%Buffer = type { ptr, i64, ptr }
; NumPy's PyArrayObject: header, type, data, rank, shape, strides, base, dtype, flags
%Array = type { [$header x i8], ptr, ptr, i32, ptr, ptr, ptr, ptr, i32 }
; struct sigaction: handler, mask, flags, restorer
%Action = type { ptr, [16 x i64], i32, ptr }

@name = internal constant [7 x i8] c"bridge\00"
@allocate_name = internal constant [9 x i8] c"allocate\00"
@two_integers = internal constant [3 x i8] c"KK\00"
; A PyMethodDef, with METH_FASTCALL.
@method = global { ptr, ptr, i32, ptr } { ptr @name, ptr @bridge, i32 128, ptr null }
@array_type = global ptr null
@main_thread = global i64 0
@entropy = global i64 0

; With SA_SIGINFO and SA_ONSTACK.
@ours = internal constant %Action { ptr @interrupt, [16 x i64] zeroinitializer, i32 134217732, ptr null }
@theirs = internal global %Action zeroinitializer
@watched = internal global ptr null

declare ptr @PyErr_Occurred()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyEval_SaveThread()
declare ptr @PyLong_AsVoidPtr(ptr)
declare ptr @PyLong_FromLong(i64)
declare ptr @PyObject_CallMethod(ptr, ptr, ptr, ...)
declare ptr @PyTuple_GetItem(ptr, i64)
declare i64 @PyTuple_Size(ptr)
declare void @Py_DecRef(ptr)
declare i64 @pthread_self()
declare i32 @sigaction(i32, ptr, ptr)

define internal ptr @bridge(ptr %self, ptr %arguments, i64 %three) nounwind {
entry:
  %given = load { ptr, ptr, ptr }, ptr %arguments
  %address = extractvalue { ptr, ptr, ptr } %given, 0
  %arrays = extractvalue { ptr, ptr, ptr } %given, 1
  %frame = extractvalue { ptr, ptr, ptr } %given, 2
  %call = call ptr @PyLong_AsVoidPtr(ptr %address)
  %is_filled = icmp eq ptr %arrays, %frame
  br i1 %is_filled, label %run, label %read
read:
  %fits = call i1 @read_arrays(ptr %call, ptr %arrays)
  br i1 %fits, label %run, label %answer
run:
  %frame.at = getelementptr %Call, ptr %call, i64 0, i32 5
  store ptr %frame, ptr %frame.at
  %outcome = call i64 @run(ptr %call)
  %raised = call ptr @PyErr_Occurred()
  %is_clean = icmp eq ptr %raised, null
  br i1 %is_clean, label %answer, label %raise
answer:
  %status = phi i64 [$unfit, %read], [%outcome, %run]
  %result = call ptr @PyLong_FromLong(i64 %status)
  ret ptr %result
raise:
  ret ptr null
}

; Fills in the inputs, if each is a contiguous and aligned ndarray of the right dtype and rank.
define internal i1 @read_arrays(ptr %call, ptr %arrays) nounwind {
entry:
  %count.at = getelementptr %Call, ptr %call, i64 0, i32 1
  %count = load i64, ptr %count.at
  %expectations.at = getelementptr %Call, ptr %call, i64 0, i32 2
  %expectations = load ptr, ptr %expectations.at
  %inputs.at = getelementptr %Call, ptr %call, i64 0, i32 3
  %inputs = load ptr, ptr %inputs.at
  %length = call i64 @PyTuple_Size(ptr %arrays)
  %is_complete = icmp eq i64 %length, %count
  br i1 %is_complete, label %loop, label %no
loop:
  %index = phi i64 [0, %entry], [%following, %take]
  %is_done = icmp eq i64 %index, %count
  br i1 %is_done, label %yes, label %identify
identify:
  %array = call ptr @PyTuple_GetItem(ptr %arrays, i64 %index)
  %type.at = getelementptr %Array, ptr %array, i64 0, i32 1
  %type = load ptr, ptr %type.at
  %ndarray = load ptr, ptr @array_type
  %is_array = icmp eq ptr %type, %ndarray
  br i1 %is_array, label %inspect, label %no
inspect:
  %wanted_dtype.at = getelementptr %Expectation, ptr %expectations, i64 %index, i32 0
  %wanted_dtype = load ptr, ptr %wanted_dtype.at
  %dtype.at = getelementptr %Array, ptr %array, i64 0, i32 7
  %dtype = load ptr, ptr %dtype.at
  %has_dtype = icmp eq ptr %dtype, %wanted_dtype
  %wanted_rank.at = getelementptr %Expectation, ptr %expectations, i64 %index, i32 1
  %wanted_rank = load i64, ptr %wanted_rank.at
  %rank.at = getelementptr %Array, ptr %array, i64 0, i32 3
  %rank.narrow = load i32, ptr %rank.at
  %rank = zext i32 %rank.narrow to i64
  %has_rank = icmp eq i64 %rank, %wanted_rank
  %flags.at = getelementptr %Array, ptr %array, i64 0, i32 8
  %flags = load i32, ptr %flags.at
  ; NPY_ARRAY_C_CONTIGUOUS and NPY_ARRAY_ALIGNED
  %layout = and i32 %flags, 257
  %has_layout = icmp eq i32 %layout, 257
  %has_type = and i1 %has_dtype, %has_rank
  %fits = and i1 %has_type, %has_layout
  br i1 %fits, label %take, label %no
take:
  %data.at = getelementptr %Array, ptr %array, i64 0, i32 2
  %data = load ptr, ptr %data.at
  %input = getelementptr %Buffer, ptr %inputs, i64 %index
  store ptr %data, ptr %input
  %shape.at = getelementptr %Array, ptr %array, i64 0, i32 4
  %shape = load ptr, ptr %shape.at
  %copy.at = getelementptr %Buffer, ptr %input, i64 0, i32 2
  %copy = load ptr, ptr %copy.at
  %bytes = shl i64 %rank, 3
  call void @llvm.memcpy(ptr %copy, ptr %shape, i64 %bytes, i1 false)
  %following = add i64 %index, 1
  br label %loop
yes:
  ret i1 true
no:
  ret i1 false
}

define internal i64 @run(ptr %call) nounwind {
entry:
  %context = getelementptr %Call, ptr %call, i64 1
  %cancel = getelementptr i64, ptr %context, i64 $cancel
  store i64 0, ptr %cancel
  ; The child of a fork has other entropy, so it does not repeat its parent's random numbers.
  %seed.at = getelementptr i64, ptr %context, i64 $seed
  %seed = load i64, ptr %seed.at
  %entropy = load i64, ptr @entropy
  %stirred = add i64 %seed, %entropy
  store i64 %stirred, ptr %seed.at
  %is_watching = call i1 @watch(ptr %cancel)
  %function = load ptr, ptr %call
  %inputs.at = getelementptr %Call, ptr %call, i64 0, i32 3
  %inputs = load ptr, ptr %inputs.at
  %outputs.at = getelementptr %Call, ptr %call, i64 0, i32 4
  %outputs = load ptr, ptr %outputs.at
  %state.at = getelementptr %Call, ptr %call, i64 0, i32 6
  %state = call ptr @PyEval_SaveThread()
  store ptr %state, ptr %state.at
  %status = call i32 %function(ptr %context, ptr %inputs, ptr %outputs)
  call void @PyEval_RestoreThread(ptr %state)
  br i1 %is_watching, label %unwatch, label %done
unwatch:
  call void @unwatch()
  br label %done
done:
  %wide = zext i32 %status to i64
  ret i64 %wide
}

; The `allocate` of the context: frame.allocate(buffer, bytes). An exception stays set.
define void @allocate(ptr %context, ptr %buffer, i64 %bytes) nounwind {
  %state.at = getelementptr %Call, ptr %context, i64 -1, i32 6
  %state = load ptr, ptr %state.at
  %frame.at = getelementptr %Call, ptr %context, i64 -1, i32 5
  %frame = load ptr, ptr %frame.at
  call void @PyEval_RestoreThread(ptr %state)
  %result = call ptr (ptr, ptr, ptr, ...) @PyObject_CallMethod(
    ptr %frame, ptr @allocate_name, ptr @two_integers, ptr %buffer, i64 %bytes)
  call void @Py_DecRef(ptr %result)
  call ptr @PyEval_SaveThread()
  ret void
}

; Takes over SIGINT, if this is the main thread's outermost run and the signal has a handler.
define internal i1 @watch(ptr %cancel) nounwind {
entry:
  %thread = call i64 @pthread_self()
  %main = load i64, ptr @main_thread
  %is_main = icmp eq i64 %thread, %main
  %outer = load ptr, ptr @watched
  %is_outermost = icmp eq ptr %outer, null
  %is_wanted = and i1 %is_main, %is_outermost
  br i1 %is_wanted, label %install, label %no
install:
  store volatile ptr %cancel, ptr @watched
  call i32 @sigaction(i32 2, ptr @ours, ptr @theirs)
  %handler = load i64, ptr @theirs
  ; SIG_DFL is 0 and SIG_IGN is 1.
  %is_handled = icmp ugt i64 %handler, 1
  br i1 %is_handled, label %yes, label %undo
undo:
  call void @unwatch()
  br label %no
yes:
  ret i1 true
no:
  ret i1 false
}

define internal void @unwatch() nounwind {
  call i32 @sigaction(i32 2, ptr @theirs, ptr null)
  store volatile ptr null, ptr @watched
  ret void
}

define internal void @interrupt(i32 %signal, ptr %details, ptr %registers) nounwind {
entry:
  %handler = load volatile ptr, ptr @theirs
  %is_handled = icmp ugt ptr %handler, inttoptr (i64 1 to ptr)
  br i1 %is_handled, label %forward, label %done
forward:
  call void %handler(i32 %signal, ptr %details, ptr %registers)
  %cancel = load volatile ptr, ptr @watched
  %is_running = icmp ne ptr %cancel, null
  br i1 %is_running, label %stop, label %done
stop:
  store atomic i64 1, ptr %cancel release, align 8
  br label %done
done:
  ret void
}
