# A built-in image with something that conda-forge does not have: here, a header of your own.
# For further packages, a definition with `extends` is simpler, and needs no Docker engine.
#
# wheelfarm replaces `wheelfarm/linux` with the locked image of that name.
FROM wheelfarm/linux

COPY vendor.h /opt/vendor/include/
ENV CPATH=/opt/vendor/include
