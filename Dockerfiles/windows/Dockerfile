# escape=`
# Every Windows image. wheelfarm supplies the base by digest, and writes image.json from the image's lock.
# `farm images build NAME --context FOLDER` writes all that `docker build --memory 4g FOLDER` needs.
ARG BASE
FROM ${BASE}

COPY . C:\wheelfarm-install\
RUN ["powershell", "-NoProfile", "-ExecutionPolicy", "Bypass", "-File", "C:\\wheelfarm-install\\install.ps1"]
