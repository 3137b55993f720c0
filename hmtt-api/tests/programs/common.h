// The tests count objects of these sizes, which no library asks for.
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <assert.h>
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIZE = 1237, OTHER_SIZE = 2473, COUNT = 1000 };

static inline __attribute__((always_inline)) void *keep(void *object) {
    __asm__ volatile("" : "+r"(object) : : "memory");
    return object;
}

static inline __attribute__((always_inline)) void churn(int count) {
    for (int i = 0; i < count; i++) free(keep(malloc(SIZE)));
}

static inline void await(pid_t child) {
    int status;
    assert(waitpid(child, &status, 0) == child && status == 0);
}

static inline pthread_t start(void *(*body)(void *), void *argument) {
    pthread_t thread;
    assert(pthread_create(&thread, NULL, body, argument) == 0);
    return thread;
}
